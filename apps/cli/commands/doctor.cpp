#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <filesystem>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/flags/common_flags.hpp"
#include "lockstep/machine.hpp"
#include "lockstep/trainer.hpp"
#include "lockstep/version.hpp"

namespace lockstep::cli {
namespace {

constexpr double mib = 1 << 20;
constexpr double gib = 1 << 30;

void line(std::string_view label, std::string_view text) {
  fmt::print("{:<12}{}\n", label, text);
  std::fflush(stdout);  // The all-reduce may take long, or fail.
}

void report_build(const Machine& machine) {
  line("Lockstep",
       fmt::format("{}, built with {}, build {}", version(), machine.compiler, build_digest()));
  line("LibTorch", LOCKSTEP_LIBTORCH_VERSION);
  if (machine.compiled_for.empty()) return line("CUDA", "not in this build");
  line("CUDA", fmt::format("runtime {}, driver {}, architectures {}",
                           machine.cuda_runtime.empty() ? "unknown" : machine.cuda_runtime,
                           machine.cuda_driver.empty() ? "none" : machine.cuda_driver,
                           machine.compiled_for));
  line("NCCL", machine.nccl);
}

void report_devices(const Machine& machine) {
  line("CPU", fmt::format("{} usable cores, {}", machine.cores, machine.instruction_set));
  line("CPU ISAs", fmt::to_string(fmt::join(machine.cpu_isas, ", ")));
  if (machine.gpus.empty()) line("GPU", "none: " + machine.why_no_gpu);
  for (std::size_t i = 0; i < machine.gpus.size(); ++i) {
    const Gpu& gpu = machine.gpus[i];
    line(fmt::format("GPU {}", i),
         fmt::format("{}, sm_{}, {:.1f} GiB, {}", gpu.name, gpu.architecture,
                     static_cast<double>(gpu.memory_bytes) / gib, gpu.uuid));
    line("", gpu.peers.empty()
                 ? "no peer-to-peer access"
                 : fmt::format("peer-to-peer access to GPU {}", fmt::join(gpu.peers, ", ")));
  }
}

void report_shared_memory(const Machine& machine) {
  std::error_code error;
  const auto room = static_cast<double>(std::filesystem::space("/dev/shm", error).available);
  std::string text = error ? error.message() : fmt::format("{:.0f} MiB free", room / mib);
  // Lockstep's own shared memory is not in there.
  if (machine.gpus.size() > 1 && (error || room < gib)) {
    text += "; NCCL may need more, so give a container --shm-size=1g";
  }
  line("/dev/shm", text);
}

void report_all_reduce(CoordinatorOptions options, std::size_t bytes) {
  for (const Reduction reduction : {Reduction::ordered, Reduction::fast}) {
    options.reduction = reduction;
    const AllReduceTrial trial = try_all_reduce(options, bytes);
    if (reduction == Reduction::ordered) {
      std::vector<std::string> devices;
      devices.reserve(trial.replicas.size());
      for (const ReplicaInfo& replica : trial.replicas) devices.push_back(replica.device);
      line("Replicas", fmt::to_string(fmt::join(devices, ", ")));
    }
    const auto size = static_cast<double>(trial.bytes);
    line("All-reduce", fmt::format("{}: correct, {:g} MiB in {:.2f} ms, {:.2f} GB/s",
                                   reduction == Reduction::fast ? "fast" : "ordered", size / mib,
                                   trial.seconds * 1e3, size / trial.seconds / 1e9));
  }
}

}  // namespace

int doctor(Arguments arguments) {
  Flags flags("doctor",
              "Report the build and the devices, and check an all-reduce on the replicas that\n"
              "'lockstep train' would use.",
              "[OPTION...]");
  const MachineFlags where{flags, 120};
  const auto megabytes =
      flags.number("all-reduce-mb", 32.0, Bounds::between(1, 4096), "MiB to add up");
  if (!flags.parse(arguments)) return 0;

  CoordinatorOptions options;
  // As many as the default batches of an update keep busy.
  options.max_replicas = TrainerOptions().batches_per_update;
  where.apply(options);
  const Machine machine = inspect_machine(options);
  report_build(machine);
  report_devices(machine);
  report_shared_memory(machine);
  report_all_reduce(options, std::llround(*megabytes * mib));
  return 0;
}

}  // namespace lockstep::cli

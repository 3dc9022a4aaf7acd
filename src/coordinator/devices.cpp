#include "src/coordinator/devices.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <ranges>
#include <set>

#include "futures/remote/address.hpp"
#include "replica/calls/protocol.hpp"
#include "src/support/cpu_quota.hpp"
#include "src/support/numeric_variables.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

std::vector<int> parse_gpu_list(const std::string& text) {
  std::vector<int> gpus;
  for (const auto item : std::views::split(text, ',')) {
    int gpu = -1;
    const char* end = item.data() + item.size();
    require(std::from_chars(item.data(), end, gpu).ptr == end && gpu >= 0,
            "devices must be auto, cpu or a list of GPUs such as 0,1, not '{}'", text);
    gpus.push_back(gpu);
  }
  require(!gpus.empty(), "devices is empty; use auto, cpu or a list of GPUs such as 0,1");
  return gpus;
}

std::string what_was_found(const Machine& machine) {
  std::string text =
      machine.gpus.empty() ? "no GPU was found: " + machine.why_no_gpu : "found were";
  for (std::size_t i = 0; i < machine.gpus.size(); ++i) {
    text += fmt::format("{} GPU {} ({})", i == 0 ? "" : ",", i, machine.gpus[i].name);
  }
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    text += fmt::format("; CUDA_VISIBLE_DEVICES is '{}'", visible);
  }
  return text;
}

std::vector<int> choose_gpus(const std::string& devices, const Machine& machine) {
  if (devices == "auto") {
    if (machine.driver_fails) {
      fmt::print(stderr, "warning: using the CPU, because {}\n", machine.why_no_gpu);
    }
    std::vector<int> all(machine.gpus.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  std::vector<int> gpus = parse_gpu_list(devices);
  require(std::ranges::max(gpus) < std::ssize(machine.gpus), "GPU {} was asked for, but {}",
          std::ranges::max(gpus), what_was_found(machine));
  return gpus;
}

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  const int allowed = ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
  return std::min(allowed, cpu_quota().value_or(allowed));
}

Devices::Devices(const CoordinatorOptions& options)
    : threads_(options.threads),
      cpu_isa_(options.cpu_isa),
      worker_environment_(options.worker_environment),
      count_is_given_(options.replicas > 0) {
  replica::check_cpu_isa(cpu_isa_);
  require_at_least("replicas", options.replicas, 0);
  require_at_least("max_replicas", options.max_replicas, 0);
  require_at_least("threads", options.threads, 1);
  if (options.devices != "cpu") {
    const Machine machine = inspect_machine(options);
    for (const int number : choose_gpus(options.devices, machine)) {
      gpus_.push_back({number, machine.gpus[number].uuid});
    }
  }

  int room =
      gpus_.empty() ? std::max(1, usable_cores() / threads_) : static_cast<int>(gpus_.size());
  if (options.max_replicas > 0) room = std::min(room, options.max_replicas);
  count_ = room;
  if (count_is_given_) resize(options.replicas);
}

std::optional<int> Devices::gpu(int rank) const {
  return gpus_.empty() ? std::nullopt : std::optional(gpus_.at(rank).number);
}

Offer Devices::offer(const std::string& ip) const {
  Offer offer{.all_or_none = count_is_given_,
              .threads = threads_,
              .cpu_isa = cpu_isa_,
              .platform = {{"compiler", LOCKSTEP_COMPILER},
                           {"environment", numeric_variables()},
                           {"threads", std::to_string(threads_)}}};
  if (gpus_.empty()) offer.platform["processor"] = processor_kind();
  for (int rank = 0; rank < count_; ++rank) {
    Seat& seat = offer.seats.emplace_back(
        Seat{gpu(rank), gpus_.empty() ? "CPU" : fmt::format("GPU {}", *gpu(rank)),
             environment(rank, ip)});
    seat.environment.insert(worker_environment_.begin(), worker_environment_.end());
  }
  return offer;
}

void Devices::resize(int count) {
  require_at_least("replicas", count, 1);
  require(gpus_.empty() || count <= std::ssize(gpus_),
          "{} replicas need a GPU each, but there are {} to use", count, gpus_.size());
  count_ = count;
  count_is_given_ = true;
}

/// When a GPU falls off the bus, those after it move up. So a number may now be someone else's GPU.
void Devices::keep_present(const Machine& machine) {
  std::vector<Chosen> remaining;
  for (const Chosen& chosen : gpus_) {
    const auto found = std::ranges::find(machine.gpus, chosen.uuid, &Gpu::uuid);
    if (found == machine.gpus.end()) continue;
    remaining.push_back({static_cast<int>(found - machine.gpus.begin()), chosen.uuid});
  }
  keep(std::move(remaining), what_was_found(machine));
}

void Devices::drop(int rank, const std::string& reason) {
  std::vector<Chosen> remaining = gpus_;
  std::erase_if(remaining, [&](const Chosen& each) { return each.number == gpu(rank); });
  keep(std::move(remaining), reason);
}

void Devices::keep(std::vector<Chosen> remaining, const std::string& reason) {
  if (remaining.empty()) throw Error("none of the run's GPUs has come back: " + reason);
  gpus_ = std::move(remaining);
  count_ = std::min(count_, static_cast<int>(gpus_.size()));
}

futures::Environment Devices::environment(int rank, const std::string& ip) const {
  futures::Environment changes;
  changes["OMP_NUM_THREADS"] = changes["MKL_NUM_THREADS"] = std::to_string(threads_);
  if (gpus_.empty()) {
    changes["CUDA_VISIBLE_DEVICES"] = "";
    return changes;
  }
  changes["NCCL_COMM_ID"] = std::nullopt;
  // If all ranks are on this machine, NCCL should listen on no address that others can reach.
  if (ip.empty() || std::getenv("NCCL_SOCKET_IFNAME") == nullptr) {
    changes["NCCL_SOCKET_IFNAME"] = "=" + (ip.empty() ? "lo" : futures::interface_of(ip));
  }
  if (std::getenv("NCCL_RAS_ENABLE") == nullptr) changes["NCCL_RAS_ENABLE"] = "0";
  // This would override the communicator's own setting, and let a wait for a dead peer block.
  changes["NCCL_COMM_BLOCKING"] = std::nullopt;
  // Or each collective would connect, and allocate, at its first use in the middle of a run.
  changes["NCCL_RUNTIME_CONNECT"] = "0";

  std::set<int> distinct;
  for (int each = 0; each < count_; ++each) distinct.insert(gpus_[each].number);
  if (std::ssize(distinct) < count_) {
    // NCCL refuses two ranks on one GPU of one host. So each poses as a host, reached by sockets.
    changes["NCCL_HOSTID"] = fmt::format("lockstep-{}-{}-{}", host_name(), ::getpid(), rank);
    changes["NCCL_NET"] = "Socket";
    changes["NCCL_IB_DISABLE"] = "1";
    changes["NCCL_NVLS_ENABLE"] = changes["NCCL_MNNVL_ENABLE"] = "0";
  }
  return changes;
}

}  // namespace lockstep

#include "replica/backend/kernel_check.hpp"

#include <fmt/core.h>

#include <array>
#include <string_view>

#include "lockstep/error.hpp"
#include "lockstep/random.hpp"
#include "replica/backend/backend.hpp"

namespace lockstep::replica {
namespace {

constexpr std::size_t few_blocks = 3;
constexpr std::size_t few_elements = few_blocks * block_size;

/// All that a kernel reads and writes, in one piece of memory.
struct Memory {
  // NOLINTBEGIN(modernize-avoid-c-arrays): each stands for its address.
  float arrays[5][few_elements];
  std::uint16_t rounded[few_elements];
  double norms[3 * few_blocks];
  // NOLINTEND(modernize-avoid-c-arrays)
  std::array<BlockPlace, few_blocks> places;
};

/// Runs a kernel on memory that is on the device, and so may only be pointed to.
using Kernel = std::function<void(Device&, Memory&)>;

Bytes result_of(const Kernel& kernel, Device& device, const std::function<void()>& wait) {
  const DeviceMemory host = device.allocate_pinned(sizeof(Memory));
  std::uint64_t index = 0;
  for (auto& array : as<Memory>(host.get())->arrays) {
    // From 0 to 1, since one of them stands for Adam's variance.
    for (float& value : array)
      value = static_cast<float>(RandomKey{}.child(index++).bits) * 0x1p-64F;
  }
  as<Memory>(host.get())->places = {{{2, 0}, {0, 1}, {1, 2}}};
  const DeviceMemory memory = device.allocate(sizeof(Memory));
  device.copy(memory.get(), host.get(), sizeof(Memory));
  kernel(device, *as<Memory>(memory.get()));
  device.copy(host.get(), memory.get(), sizeof(Memory));
  wait();
  return {host.get(), host.get() + sizeof(Memory)};
}

void tree_sum(Device& device, Memory& memory) {
  auto& [a, b, c, d, e] = memory.arrays;
  const Probe probe{e, memory.norms + few_blocks, 0};
  device.sum(
      {{{a, 0, few_blocks}, {b, 1}, {c, 0}, {d, 2}, {b, 1}}, a, few_elements, memory.norms, probe},
      Stream::compute);
}

/// Into both half formats, subnormals among them, and back.
void blend(Device& device, Memory& memory) {
  auto& [a, b, c, d, e] = memory.arrays;
  device.blend({{{a}, {b, -1}}, {c, 1e-4, Encoding::fp16}, few_elements}, Stream::compute);
  device.blend({{{a}}, {d, 0.3, Encoding::bf16}, few_elements}, Stream::compute);
  device.blend({{{c, 1e4, Encoding::fp16}, {d, 1, Encoding::bf16}, {e}}, {e}, few_elements},
               Stream::compute);
}

Kernel kernel_of(const OptimizerStep& step, Encoding rounded = Encoding::bf16) {
  return [=](Device& device, Memory& memory) {
    auto& [a, b, c, d, e] = memory.arrays;
    device.step(step,
                {{a, b, c, d, e, few_elements}, memory.places.data(), {memory.rounded, rounded}});
  };
}

}  // namespace

void check_kernels(Device& device, const std::function<void()>& wait) {
  const std::unique_ptr<Device> cpu = cpu_device();
  const auto check = [&](std::string_view name, const Kernel& kernel) {
    if (result_of(kernel, device, wait) == result_of(kernel, *cpu, [] {})) return;
    throw Error(fmt::format(
        "the {} kernel gives other results on this {} than on the CPU; --kernels reference "
        "replaces only a model's kernels, so train on another device",
        name, device.hardware()));
  };
  check("tree sum", tree_sum);
  check("blend", blend);
  const SgdStep sgd{0.3F, 0.1F, 0.1F};
  const AdamStep adam{0.3F, 0.1F, 0.99F, 0.1F, 0.999F, 0.001F, 1e-8F, 0.5F, 22};
  check("SGD", kernel_of(sgd));
  check("momentum", kernel_of(MomentumStep{sgd, 0.9F, true}));
  check("Adam", kernel_of(adam));
  check("AMSGrad", kernel_of(AmsGradStep{adam}));
  check("Adagrad", kernel_of(AdagradStep{sgd, 0.1F, 1e-10F}));
  check("Schedule-Free", kernel_of(ScheduleFreeStep{0.3F, 0.1F, 0.1F, 0.9F, 0.999F, 0.001F, 22,
                                                    1e-8F, 0.2F, false}));
  check("moving average", kernel_of(AverageStep{0.1F}, Encoding::fp16));
  check("preconditioner", kernel_of(PreconditionerStep{3, 0.1F}));
}

}  // namespace lockstep::replica

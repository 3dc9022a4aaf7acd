#include <cstring>
#include <new>

#include "replica/backend/backend.hpp"
#include "replica/backend/cpu/kernels.hpp"
#include "replica/backend/cpu/shared_memory_communicator.hpp"

namespace lockstep::replica {
namespace {

constexpr std::align_val_t alignment{256};

class CpuDevice final : public Device {
 public:
  [[nodiscard]] std::string hardware() const override { return "CPU, " + cpu::instruction_set(); }

  void select() const override {}

  DeviceMemory allocate(std::size_t bytes) override {
    DeviceMemory memory(static_cast<std::byte*>(::operator new(bytes, alignment)),
                        [](void* data) { ::operator delete(data, alignment); });
    zero(memory.get(), bytes);
    return memory;
  }

  DeviceMemory allocate_pinned(std::size_t bytes) override { return allocate(bytes); }

  void zero(void* memory, std::size_t bytes) override { std::memset(memory, 0, bytes); }

  void copy(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void sum(const TreeSum& sum, Stream /*stream*/) override { cpu::sum(sum); }

  void blend(const Blend& blend, Stream /*stream*/) override { cpu::blend(blend); }

  void step(const OptimizerStep& step, const StepWork& work) override {
    for (std::size_t i = 0; i < work.arrays.count / block_size; ++i) {
      const StepMemory block = work.block(i);
      cpu::step(step, block);
      if (work.rounded.values == nullptr) continue;
      std::uint16_t* copy = work.rounded.values + (block.weights - work.arrays.weights);
      cpu::blend({{{block.weights}}, {copy, 1, work.rounded.encoding}, block_size});
    }
  }
};

}  // namespace

std::unique_ptr<Device> cpu_device() { return std::make_unique<CpuDevice>(); }

Backend cpu_backend() {
  return {cpu_device(), [](const ProcessGroup& group, const std::vector<Bytes>&) {
            return std::make_unique<cpu::SharedMemoryCommunicator>(group);
          }};
}

}  // namespace lockstep::replica

#include <cstring>
#include <new>

#include "replica/backend/backend.hpp"
#include "replica/backend/cpu/kernels.hpp"
#include "replica/backend/cpu/network_communicator.hpp"

namespace lockstep::replica {
namespace {

constexpr std::align_val_t alignment{256};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(CpuThreads threads) : threads_(std::move(threads)) {}

  [[nodiscard]] std::string hardware() const override { return "CPU, " + cpu::instruction_set(); }

  void select() const override {}

  DeviceMemory allocate(std::size_t bytes) override {
    DeviceMemory memory(static_cast<std::byte*>(::operator new(bytes, alignment)),
                        [](void* data) { ::operator delete(data, alignment); });
    zero(memory.get(), bytes);
    return memory;
  }

  DeviceMemory allocate_pinned(std::size_t bytes) override { return allocate(bytes); }

  void zero(void* memory, std::size_t bytes) override {
    share_out_bytes(bytes, [&](Range part) {
      std::memset(static_cast<std::byte*>(memory) + part.begin, 0, part.size());
    });
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    share_out_bytes(bytes, [&](Range part) {
      std::memcpy(static_cast<std::byte*>(to) + part.begin,
                  static_cast<const std::byte*>(from) + part.begin, part.size());
    });
  }

  void sum(const TreeSum& sum, Stream /*stream*/) override {
    threads_.share_out(sum.count / block_size, [&](Range blocks) { cpu::sum(sum, blocks); });
  }

  void blend(const Blend& blend, Stream /*stream*/) override {
    threads_.share_out(blend.count / block_size, [&](Range blocks) { cpu::blend(blend, blocks); });
  }

  void step(const OptimizerStep& step, const StepWork& work) override {
    threads_.share_out(work.arrays.count / block_size,
                       [&](Range blocks) { cpu::step(step, work, blocks); });
  }

 private:
  void share_out_bytes(std::size_t bytes, const std::function<void(Range)>& work) const {
    constexpr std::size_t block_bytes = block_size * sizeof(float);
    threads_.share_out((bytes + block_bytes - 1) / block_bytes, [&](Range blocks) {
      work({blocks.begin * block_bytes, std::min(blocks.end * block_bytes, bytes)});
    });
  }

  CpuThreads threads_;
};

}  // namespace

std::unique_ptr<Device> cpu_device(CpuThreads threads) {
  return std::make_unique<CpuDevice>(std::move(threads));
}

Backend cpu_backend(CpuThreads threads) {
  const auto connect = [](const ProcessGroup& group,
                          const std::vector<Bytes>&) -> std::unique_ptr<Communicator> {
    if (group.spans_machines()) return std::make_unique<cpu::NetworkCommunicator>(group);
    return std::make_unique<cpu::SharedMemoryCommunicator>(group);
  };
  return {cpu_device(std::move(threads)), connect};
}

}  // namespace lockstep::replica

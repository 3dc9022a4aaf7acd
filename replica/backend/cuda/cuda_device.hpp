#pragma once

#include <vector>

#include "replica/backend/cuda/runtime.hpp"
#include "replica/backend/device.hpp"

namespace lockstep::replica::cuda {

/// One GPU. The compute stream is the default stream, where a model's framework queues its work
/// without being told. An exchange stream does not synchronize with it by itself.
class CudaDevice final : public Device {
 public:
  /// Makes `gpu` the calling thread's device.
  explicit CudaDevice(int gpu);

  /// It creates an exchange stream at first use.
  [[nodiscard]] cudaStream_t stream(Stream which);

  /// It queues no work, so any stream may use the memory at once.
  static DeviceMemory allocate_uncleared(std::size_t bytes);

  [[nodiscard]] std::string hardware() const override;
  void select() const override;
  DeviceMemory allocate(std::size_t bytes) override;
  DeviceMemory allocate_pinned(std::size_t bytes) override;
  void zero(void* memory, std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void sum(const TreeSum& sum, Stream which) override;
  void blend(const Blend& blend, Stream which) override;
  void step(const OptimizerStep& step, const StepWork& work) override;

 private:
  int gpu_;
  std::vector<OwnedStream> exchange_streams_;
};

}  // namespace lockstep::replica::cuda

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "lockstep/machine.hpp"
#include "replica/backend/communicator.hpp"
#include "replica/backend/cpu_threads.hpp"
#include "replica/backend/device.hpp"

namespace lockstep::replica {

/// A device, and the way to connect it to its peers.
struct Backend {
  std::shared_ptr<Device> device;
  /// On GPUs there is an id for each exchange stream.
  std::function<std::unique_ptr<Communicator>(const ProcessGroup&,
                                              const std::vector<Bytes>& unique_ids)>
      connect;
};

std::unique_ptr<Device> cpu_device(CpuThreads threads = {});
Backend cpu_backend(CpuThreads threads = {});

// CMake picks cuda_backend.cpp or no_cuda.cpp for these three.

/// Makes `gpu` this process's only device, and checks its kernels against the CPU's.
Backend cuda_backend(int gpu);
/// Fills in what concerns CUDA. It creates no context.
void inspect_cuda(Machine& machine);
/// An id that all ranks pass to `Backend::connect`, once. Its maker must be one of them.
Bytes make_unique_id();

}  // namespace lockstep::replica

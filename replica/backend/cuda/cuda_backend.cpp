#include <fmt/format.h>

#include <span>
#include <thread>

#include "replica/backend/backend.hpp"
#include "replica/backend/cuda/cuda_device.hpp"
#include "replica/backend/cuda/nccl_communicator.hpp"
#include "replica/backend/kernel_check.hpp"

namespace lockstep::replica {
namespace {

using cuda::check;

/// Empty for 0, which stands for no driver.
std::string cuda_version(cudaError_t (*get)(int*)) {
  int code = 0;
  if (get(&code) != cudaSuccess || code == 0) return "";
  return fmt::format("{}.{}", code / 1000, code % 1000 / 10);
}

std::string nccl_version() {
  int code = 0;
  if (ncclGetVersion(&code) != ncclSuccess) return "";
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

std::string to_text(const cudaUUID_t& uuid) {
  const auto hex = [&](std::size_t first, std::size_t count) {
    return fmt::format("{:02x}",
                       fmt::join(std::as_bytes(std::span(uuid.bytes + first, count)), ""));
  };
  return fmt::format("GPU-{}-{}-{}-{}-{}", hex(0, 4), hex(4, 2), hex(6, 2), hex(8, 2), hex(10, 6));
}

Gpu describe(int index, int count) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe a GPU");
  Gpu gpu{properties.name, to_text(properties.uuid), properties.totalGlobalMem,
          properties.major * 10 + properties.minor};
  for (int peer = 0; peer < count; ++peer) {
    if (peer == index) continue;
    int reachable = 0;
    check(cudaDeviceCanAccessPeer(&reachable, index, peer), "look for peer access");
    if (reachable != 0) gpu.peers.push_back(peer);
  }
  return gpu;
}

/// The runtime says the same of an old driver as of none, but only an old one has a version.
std::string why_no_gpu(cudaError_t status, const Machine& machine) {
  if (machine.cuda_driver.empty()) return "there is no NVIDIA driver";
  if (status == cudaErrorNoDevice) return cudaGetErrorString(status);
  if (status != cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver fails: {}", cudaGetErrorString(status));
  }
  return fmt::format(
      "the NVIDIA driver supports CUDA {}, and this build needs {}; update the driver",
      machine.cuda_driver, CUDART_VERSION / 1000);
}

}  // namespace

Backend cuda_backend(int gpu) {
  auto device = std::make_shared<cuda::CudaDevice>(gpu);
  // No peer can hold this wait up, and the pool's own deadline bounds it.
  check_kernels(*device, [&] {
    cuda::Event event;
    event.record(device->stream(Stream::compute));
    while (!event.done()) std::this_thread::yield();
  });
  return {device, [device](const ProcessGroup& group, const std::vector<Bytes>& unique_ids) {
            return std::make_unique<cuda::NcclCommunicator>(device, group, unique_ids);
          }};
}

void inspect_cuda(Machine& machine) {
  machine.cuda_runtime = cuda_version(cudaRuntimeGetVersion);
  machine.cuda_driver = cuda_version(cudaDriverGetVersion);
  machine.nccl = nccl_version();
  machine.compiled_for = LOCKSTEP_CUDA_ARCHITECTURES;

  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    machine.why_no_gpu = why_no_gpu(status, machine);
    machine.driver_fails = !machine.cuda_driver.empty() && status != cudaErrorNoDevice;
    return;
  }
  for (int index = 0; index < count; ++index) machine.gpus.push_back(describe(index, count));
}

Bytes make_unique_id() {
  ncclUniqueId id;
  if (const ncclResult_t status = ncclGetUniqueId(&id); status != ncclSuccess) {
    throw Error(fmt::format("NCCL cannot make a unique id: {}", ncclGetErrorString(status)));
  }
  const ByteView bytes = std::as_bytes(std::span(&id, 1));
  return {bytes.begin(), bytes.end()};
}

}  // namespace lockstep::replica

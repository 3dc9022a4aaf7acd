// The calls of the CUDA runtime that Lockstep and its test model make.

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "tests/stand_in/gpu.hpp"

using lockstep::test::stand_in::Gpu;
using lockstep::test::stand_in::has_fault;
using lockstep::test::stand_in::note;
using lockstep::test::stand_in::visible_gpus;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUstream_st {};

struct CUevent_st {
  /// Of the latest record. A wait keeps the one that it found.
  std::shared_ptr<bool> reached = std::make_shared<bool>(true);
  bool awaited = true;
};

namespace {

thread_local cudaError_t last_error = cudaSuccess;

bool exists(int ordinal) { return ordinal >= 0 && ordinal < std::ssize(visible_gpus()); }

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorNoDevice) return "no CUDA-capable device is detected";
  if (error == cudaErrorInvalidDevice) return "invalid device ordinal";
  return error == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = 12'080;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (has_fault("old-driver")) return cudaErrorInsufficientDriver;
  *count = static_cast<int>(visible_gpus().size());
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  if (!exists(ordinal)) return cudaErrorInvalidDevice;
  *properties = {.name = "stand-in", .totalGlobalMem = 1 << 30, .major = 9};
  if (has_fault("turing")) properties->major = 7, properties->minor = 5;
  std::ranges::fill(properties->uuid.bytes, '\xab');
  properties->uuid.bytes[0] = static_cast<char>(visible_gpus()[ordinal]);
  return cudaSuccess;
}

/// The machine's GPUs are linked in pairs.
cudaError_t cudaDeviceCanAccessPeer(int* can, int ordinal, int peer) {
  if (!exists(ordinal) || !exists(peer)) return cudaErrorInvalidDevice;
  *can = (visible_gpus()[ordinal] ^ visible_gpus()[peer]) == 1 ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = Gpu::selected_ordinal();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  if (!exists(ordinal)) return cudaErrorInvalidDevice;
  if (has_fault("gpu-" + std::to_string(visible_gpus()[ordinal]) + "-is-broken"))
    return cudaErrorDevicesUnavailable;
  Gpu::select(ordinal);
  Gpu::Call()->use_context();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  const Gpu::Call gpu;
  gpu->use_context();
  *memory = gpu->allocate(bytes);
  return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = Gpu::Call()->free_bytes();
  *total = Gpu::total_bytes();
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, std::size_t bytes) {
  const Gpu::Call gpu;
  gpu->use_context();
  *memory = gpu->allocate_pinned(bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  return Gpu::Call()->free(memory) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaFreeHost(void* memory) {
  return Gpu::Call()->free_pinned(memory) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  const Gpu::Call gpu;
  if (!gpu->is_allocated(memory, bytes)) return cudaErrorInvalidValue;
  gpu->run_later(stream, [=] { std::memset(memory, value, bytes); });
  return cudaSuccess;
}

/// With pageable memory the real call may block, or may not be done on return. This one does both.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Gpu::Call gpu;
  if (kind != cudaMemcpyDefault) return cudaErrorInvalidValue;
  for (const void* side : {static_cast<const void*>(to), from}) {
    if (gpu->is_allocated(side, bytes) || gpu->is_pinned(side, bytes)) continue;
    if (gpu->in_arena(side)) return cudaErrorInvalidValue;
    gpu->drain(stream);
  }
  gpu->run_later(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  Gpu::Call()->run_later(stream, [=] {
    if (Gpu::Call()->busy_streams() > 1) note("the model overtakes an exchange");
    function(data);
  });
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  Gpu::Call()->use_context();
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  // Any other stream takes turns with the default one, and so overlaps with nothing.
  if (flags != cudaStreamNonBlocking) return cudaErrorInvalidValue;
  Gpu::Call()->use_context();
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  Gpu::Call()->use_context();
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Gpu::Call gpu;
  *event = {std::make_shared<bool>(false), false};
  gpu->run_later(stream, [reached = event->reached] { *reached = true; });
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (has_fault(stream == cudaStreamLegacy ? "compute-never-waits" : "exchange-never-waits")) {
    return cudaSuccess;
  }
  Gpu::Call()->enqueue(stream, [reached = event->reached] { return *reached; });
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Gpu::Call gpu;
  if (!std::exchange(event->awaited, true)) note("sync");
  gpu->advance([event] { return *event->reached; });
  return *event->reached ? cudaSuccess : last_error = cudaErrorNotReady;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

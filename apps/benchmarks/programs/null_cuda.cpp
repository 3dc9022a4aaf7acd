// For LD_PRELOAD: CUDA, cuBLAS and NCCL that report one H100, compute nothing, and count the calls.
// With it the real host code of Lockstep and of LibTorch runs on a machine without a GPU. It takes
// the driver's name, libcuda.so.1, under which LibTorch looks for a few functions.

#include "apps/benchmarks/programs/null_cuda.hpp"

#include <cublasLt.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <sys/mman.h>

#include <cstring>

namespace {

CudaCalls calls;

/// Addresses that take up no memory until they are touched.
cudaError_t reserve(void** memory, std::size_t bytes) {
  *memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return *memory != MAP_FAILED ? cudaSuccess : cudaErrorMemoryAllocation;
}

template <class Value>
cudaError_t answer(Value* result, Value value) {
  *result = value;
  return cudaSuccess;
}

}  // namespace

void count_cuda_calls(CudaCalls* so_far) { *so_far = calls; }

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// NOLINTBEGIN(bugprone-reserved-identifier)

// Defines a function that ignores its arguments and succeeds, which is 0 in all three libraries.
#define SUCCEEDS(name, ...)                \
  extern "C" int null_##name() asm(#name); \
  int null_##name() {                      \
    __VA_ARGS__;                           \
    return 0;                              \
  }

SUCCEEDS(cudaLaunchKernel, ++calls.kernels)
SUCCEEDS(cudaLaunchKernelExC, ++calls.kernels)
SUCCEEDS(__cudaLaunchKernel, ++calls.kernels)
SUCCEEDS(cublasGemmEx, ++calls.products)
SUCCEEDS(cublasGemmStridedBatchedEx, ++calls.products)
SUCCEEDS(cublasSgemm_v2, ++calls.products)
SUCCEEDS(cublasLtMatmul, ++calls.products)
SUCCEEDS(cudaMemsetAsync, ++calls.memsets)
SUCCEEDS(cudaDeviceSynchronize, ++calls.waits)
SUCCEEDS(cudaEventSynchronize, ++calls.waits)
SUCCEEDS(cudaStreamSynchronize, ++calls.waits)
SUCCEEDS(ncclGroupEnd, ++calls.nccl_groups)

SUCCEEDS(__cudaGetKernel, )
SUCCEEDS(cublasCreate_v2, )
SUCCEEDS(cublasGetMathMode, )
SUCCEEDS(cublasLtCreate, )
SUCCEEDS(cublasSetMathMode, )
SUCCEEDS(cublasSetStream_v2, )
SUCCEEDS(cublasSetWorkspace_v2, )
SUCCEEDS(cudaDeviceGetStreamPriorityRange, )
SUCCEEDS(cudaEventCreateWithFlags, )
SUCCEEDS(cudaEventDestroy, )
SUCCEEDS(cudaEventQuery, )
SUCCEEDS(cudaEventRecord, )
SUCCEEDS(cudaEventRecordWithFlags, )
SUCCEEDS(cudaFree, )
SUCCEEDS(cudaFreeHost, )
SUCCEEDS(cudaFuncSetAttribute, )
SUCCEEDS(cudaGetLastError, )
SUCCEEDS(cudaPeekAtLastError, )
SUCCEEDS(cudaSetDevice, )
SUCCEEDS(cudaStreamCreateWithPriority, )
SUCCEEDS(cudaStreamDestroy, )
SUCCEEDS(cudaStreamWaitEvent, )
SUCCEEDS(ncclAllGather, )
SUCCEEDS(ncclBroadcast, )
SUCCEEDS(ncclCommAbort, )
SUCCEEDS(ncclCommDestroy, )
SUCCEEDS(ncclCommFinalize, )
SUCCEEDS(ncclCommGetAsyncError, )
SUCCEEDS(ncclGetUniqueId, )
SUCCEEDS(ncclGroupStart, )
SUCCEEDS(ncclRecv, )
SUCCEEDS(ncclSend, )

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 1); }
cudaError_t cudaGetDevice(int* device) { return answer(device, 0); }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaMalloc(void** memory, std::size_t bytes) { return reserve(memory, bytes); }
cudaError_t cudaMallocHost(void** memory, std::size_t bytes) { return reserve(memory, bytes); }

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return reserve(memory, bytes);
}

/// Small copies are made, so that the counts which a replica sends through the GPU come back.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind,
                            cudaStream_t) {
  ++calls.copies;
  if (bytes < (1 << 16)) std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int /*device*/) {
  *card = {.name = "null H100",
           .totalGlobalMem = std::size_t{80} << 30,
           .sharedMemPerBlock = 48 << 10,
           .warpSize = 32,
           .maxThreadsPerBlock = 1024,
           .maxThreadsDim = {1024, 1024, 64},
           .maxGridSize = {0x7fff'ffff, 65'535, 65'535},
           .major = 9,
           .multiProcessorCount = 132,
           .maxThreadsPerMultiProcessor = 2048,
           .sharedMemPerMultiprocessor = 228 << 10,
           .sharedMemPerBlockOptin = 227 << 10};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int /*device*/) {
  if (name == cudaDevAttrMultiProcessorCount) return answer(value, 132);
  if (name == cudaDevAttrComputeCapabilityMajor) return answer(value, 9);
  if (name == cudaDevAttrComputeCapabilityMinor) return answer(value, 0);
  return answer(value, name == cudaDevAttrMaxGridDimX ? 0x7fff'ffff : 48 << 10);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  return answer(attributes, {.maxThreadsPerBlock = 1024, .ptxVersion = 90, .binaryVersion = 90});
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   std::size_t, unsigned) {
  return answer(blocks, 2);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return answer(status, cudaStreamCaptureStatusNone);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* /*memory*/) {
  return answer(attributes, {.type = cudaMemoryTypeUnregistered});
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* /*flags*/, int* active) {
  *active = 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(&calls);
  return CUDA_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t*, int* found) {
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int, ncclUniqueId, int, ncclConfig_t*) {
  *comm = reinterpret_cast<ncclComm_t>(&calls);
  return ncclSuccess;
}

}  // extern "C"

// NOLINTEND(bugprone-reserved-identifier)
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

// The functions of cuBLASLt that the model's kernels call. Each passes its call on to the library
// that `load_gpu_libraries` has loaded. A call of any other function links the library again.

#include <cublasLt.h>
#include <dlfcn.h>

#include <string>

#include "lockstep/error.hpp"

namespace {

/// `Forwarder` gives the type, and makes one static for each function.
template <auto Forwarder, class... Arguments>
auto pass_on(const char* name, Arguments... arguments) {
  static void* const function = ::dlsym(RTLD_NEXT, name);
  if (function == nullptr) {
    throw lockstep::Error(std::string(LOCKSTEP_CUBLASLT_NAME " has no function ") + name +
                          "; use --kernels reference");
  }
  return reinterpret_cast<decltype(Forwarder)>(function)(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return pass_on<cublasLtCreate>(__func__, handle);
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return pass_on<cublasLtGetStatusString>(__func__, status);
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t stride) {
  return pass_on<cublasLtMatrixLayoutInit_internal>(__func__, layout, size, type, rows, columns,
                                                    stride);
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t product, size_t size,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  return pass_on<cublasLtMatmulDescInit_internal>(__func__, product, size, compute, scale);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t size) {
  return pass_on<cublasLtMatmulDescSetAttribute>(__func__, product, attribute, value, size);
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t size) {
  return pass_on<cublasLtMatmulPreferenceInit_internal>(__func__, preference, size);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t size) {
  return pass_on<cublasLtMatmulPreferenceSetAttribute>(__func__, preference, attribute, value,
                                                       size);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  return pass_on<cublasLtMatmulAlgoGetHeuristic>(__func__, handle, product, a, b, c, d, preference,
                                                 wanted, results, found);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_size, cudaStream_t stream) {
  return pass_on<cublasLtMatmul>(__func__, handle, product, alpha, a, a_layout, b, b_layout, beta,
                                 c, c_layout, d, d_layout, algorithm, workspace, workspace_size,
                                 stream);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

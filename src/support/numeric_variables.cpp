#include "src/support/numeric_variables.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace lockstep {
namespace {

/// Checkpoints store them in this order. OMP_NUM_THREADS and MKL_NUM_THREADS are not among them,
/// since a replica gets its own.
constexpr std::array variable_names{
    // oneDNN, under each of its names.
    "ONEDNN_MAX_CPU_ISA", "ONEDNN_CPU_ISA_HINTS", "ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_MAX_CPU_ISA",
    "DNNL_CPU_ISA_HINTS", "DNNL_DEFAULT_FPMATH_MODE", "MKLDNN_MAX_CPU_ISA",
    // The other libraries of the CPU. glibc picks its exp and log by its tunables.
    "MKL_ENABLE_INSTRUCTIONS", "MKL_CBWR", "MKL_DEBUG_CPU_TYPE", "MKL_DOMAIN_NUM_THREADS",
    "MKL_DYNAMIC", "OPENBLAS_CORETYPE", "OPENBLAS_NUM_THREADS", "OMP_DYNAMIC", "OMP_THREAD_LIMIT",
    "GLIBC_TUNABLES",
    // LibTorch.
    "ATEN_CPU_CAPABILITY", "TORCH_MKLDNN_MATMUL_MIN_DIM", "TORCH_MKLDNN_MATMUL_MIN_SIZE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "TORCH_BLAS_PREFER_CUBLASLT", "DISABLE_ADDMM_CUDA_LT",
    "TORCH_CUDNN_V8_API_DISABLED",
    // NVIDIA's.
    "NVIDIA_TF32_OVERRIDE", "CUBLAS_WORKSPACE_CONFIG", "CUBLASLT_WORKSPACE_SIZE",
    "CUBLAS_EMULATE_SINGLE_PRECISION", "CUBLAS_EMULATION_STRATEGY"};

}  // namespace

std::string numeric_variables() {
  std::string all;
  for (const std::string name : variable_names) {
    const char* value = std::getenv(name.c_str());
    if (value != nullptr && *value != '\0') all += " " + name + "=" + value;
  }
  // A checkpoint holds only text, and a terminal will show this.
  std::ranges::replace_if(all, [](char c) { return c < ' ' || c > '~'; }, '?');
  return all.empty() ? "none" : all.substr(1);
}

std::string processor_kind() {
#ifdef __x86_64__
  std::string kind = __builtin_cpu_is("intel") ? "Intel" : __builtin_cpu_is("amd") ? "AMD" : "x86";
  if (__builtin_cpu_supports("avx2")) kind += " avx2";
  if (__builtin_cpu_supports("avx512f")) kind += " avx512";
  if (__builtin_cpu_supports("avx512bf16")) kind += " bf16";
  if (__builtin_cpu_supports("amx-bf16")) kind += " amx";
  return kind;
#else
  return "not x86";
#endif
}

}  // namespace lockstep

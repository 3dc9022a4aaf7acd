#include "apps/transformer/kernels/cpu/simd/bf16_product.hpp"

#include <dlfcn.h>
#include <dnnl.h>
#include <hwy/targets.h>

#include <algorithm>
#include <new>
#include <stdexcept>
#include <string>

#include "apps/transformer/kernels/cpu/simd/elements.hpp"

namespace lockstep::transformer::simd {
namespace {

/// oneDNN exports this twin of `dnnl_sgemm`, but no header of its own declares it.
using Gemm = dnnl_status_t (*)(char, char, dnnl_dim_t, dnnl_dim_t, dnnl_dim_t, float,
                               const std::uint16_t*, dnnl_dim_t, const std::uint16_t*, dnnl_dim_t,
                               float, float*, dnnl_dim_t);

/// LibTorch holds another version of oneDNN, and exports some of its inner functions under the same
/// names. If this one were linked, one of the two would call into the other.
Gemm load_gemm() {
  const std::string name = "libdnnl.so." + std::to_string(DNNL_VERSION_MAJOR);
  void* library = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  void* function = library != nullptr ? ::dlsym(library, "dnnl_gemm_bf16bf16f32") : nullptr;
  if (function == nullptr) {
    throw std::runtime_error(std::string("cannot load oneDNN: ") + ::dlerror() +
                             "; install it, or use --precision fp32");
  }
  return reinterpret_cast<Gemm>(function);
}

char letter_of(const Bf16Matrix& matrix) { return matrix.transposed ? 'T' : 'N'; }
dnnl_dim_t stride_of(const Bf16Matrix& matrix) {
  return matrix.transposed ? matrix.rows : matrix.columns;
}

}  // namespace

bool has_bf16_products() {
#if HWY_ARCH_X86
  // Every processor with AMX has this too.
  if (!__builtin_cpu_supports("avx512bf16") || (hwy::SupportedTargets() & HWY_AVX3) == 0)
    return false;
  // Under a cap of its own, oneDNN may refuse every product.
  const std::uint16_t zero = 0;
  float product = 0;
  return load_gemm()('N', 'N', 1, 1, 1, 1, &zero, 1, &zero, 1, 0, &product, 1) == dnnl_success;
#else
  return false;
#endif
}

void multiply(const Bf16Matrix& a, const Bf16Matrix& b, const Output& output) {
  static const Gemm gemm = load_gemm();
  const auto& [rows, start, rectified] = output;
  if (start.data != nullptr && start.data != rows.data) {
    for (std::int64_t row = 0; row < a.rows; ++row) std::copy_n(start[row], b.columns, rows[row]);
  }
  const dnnl_status_t status =
      gemm(letter_of(a), letter_of(b), a.rows, b.columns, a.columns, 1, a.data, stride_of(a),
           b.data, stride_of(b), start.data != nullptr ? 1 : 0, rows.data, rows.stride);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) throw std::runtime_error("oneDNN refuses a matrix product in bf16");
  for (std::int64_t row = 0; row < a.rows && rectified; ++row) {
    pass_where_positive(rows[row], rows[row], rows[row], b.columns);
  }
}

}  // namespace lockstep::transformer::simd

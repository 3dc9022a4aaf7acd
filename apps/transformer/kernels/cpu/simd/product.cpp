#include <dlfcn.h>
#include <dnnl.h>

#include <new>
#include <stdexcept>
#include <string>

#include "apps/transformer/kernels/cpu/simd/simd.hpp"

namespace lockstep::transformer::simd {
namespace {

/// LibTorch holds another version of oneDNN, and exports some of its inner functions under the same
/// names. If this one were linked, one of the two would call into the other.
decltype(&dnnl_sgemm) load_sgemm() {
  const std::string name = "libdnnl.so." + std::to_string(DNNL_VERSION_MAJOR);
  void* library = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  void* function = library != nullptr ? ::dlsym(library, "dnnl_sgemm") : nullptr;
  if (function == nullptr) {
    throw std::runtime_error(std::string("cannot load oneDNN: ") + ::dlerror() +
                             "; install it, or use --kernels reference");
  }
  return reinterpret_cast<decltype(&dnnl_sgemm)>(function);
}

}  // namespace

// ATen's products are MKL's, which leaves AVX-512 unused on AMD's processors.
void multiply(const ProductSize& size, const Matrix& a, const Matrix& b, Rows output, float kept) {
  static const auto sgemm = load_sgemm();
  const dnnl_status_t status =
      sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', size.rows, size.columns, size.depth,
            1, a.data, a.stride, b.data, b.stride, kept, output.data, output.stride);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) throw std::runtime_error("oneDNN refuses a matrix product");
}

}  // namespace lockstep::transformer::simd

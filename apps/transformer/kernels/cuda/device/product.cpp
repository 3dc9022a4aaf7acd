// Products go straight to cuBLASLt. Through ATen each would cost the host several times as long,
// and at common batch sizes it is the host that sets the pace.

#include "apps/transformer/kernels/cuda/device/product.hpp"

#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include <map>
#include <mutex>
#include <string>

#include "lockstep/error.hpp"

namespace lockstep::transformer::cuda {
namespace {

/// What NVIDIA advises for Hopper.
constexpr std::size_t workspace_bytes = 32 << 20;
/// A batch needs about 20, and each new number of tokens needs its own.
constexpr std::size_t most_plans = 1 << 15;

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(std::string("cuBLAS cannot ") + action + ": " + cublasLtGetStatusString(status));
}

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw Error(std::string("CUDA cannot ") + action + ": " + cudaGetErrorString(status));
}

/// All that the choice of an algorithm depends on.
struct Shape {
  explicit Shape(const Product& work)
      : a(work.a.layout), b(work.b.layout), result(work.result.layout), tf32(work.tf32) {
    if (work.bias != nullptr) {
      epilogue = work.rectified ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
    }
    for (const void* array : {work.a.data, work.b.data, work.result.data}) {
      while (reinterpret_cast<std::uintptr_t>(array) % alignment != 0) alignment /= 2;
    }
  }

  friend auto operator<=>(const Shape&, const Shape&) = default;

  Layout a;
  Layout b;
  Layout result;
  bool tf32;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  std::uint32_t alignment = 256;
};

/// cuBLAS keeps matrices by columns, so it sees the transpose of each.
cublasLtMatrixLayoutOpaque_t describe(const Layout& layout) {
  const cudaDataType type = layout.type == Real::f32    ? CUDA_R_32F
                            : layout.type == Real::bf16 ? CUDA_R_16BF
                                                        : CUDA_R_16F;
  cublasLtMatrixLayoutOpaque_t described;
  check(cublasLtMatrixLayoutInit(&described, type, layout.columns, layout.rows, layout.columns),
        "describe a matrix");
  return described;
}

/// For result^T = b^T * a^T. The algorithm is cuBLAS's first guess for the shape. One that was
/// chosen by timing could differ between two replicas, and its bits with it.
struct Plan {
  Plan(cublasLtHandle_t library, const Shape& shape)
      : a(describe(shape.a)), b(describe(shape.b)), result(describe(shape.result)) {
    check(cublasLtMatmulDescInit(
              &product, shape.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
          "describe a product");
    set(CUBLASLT_MATMUL_DESC_TRANSA, shape.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, shape.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, shape.epilogue);

    cublasLtMatmulPreferenceOpaque_t preferences;
    check(cublasLtMatmulPreferenceInit(&preferences), "take preferences");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(&preferences, name, &value, sizeof value),
            "take a preference");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    // A sum that is split among blocks is joined afterwards, in 32 bits and in a fixed order.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(name, shape.alignment);
    }
    int found = 0;
    check(cublasLtMatmulAlgoGetHeuristic(library, &product, &b, &a, &result, &result, &preferences,
                                         1, &choice, &found),
          "choose an algorithm");
    if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED, "choose an algorithm");
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t name, Value value) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the value may be a pointer.
    check(cublasLtMatmulDescSetAttribute(&product, name, static_cast<void*>(&value), sizeof value),
          "describe a product");
  }

  cublasLtMatrixLayoutOpaque_t a;
  cublasLtMatrixLayoutOpaque_t b;
  cublasLtMatrixLayoutOpaque_t result;
  cublasLtMatmulDescOpaque_t product{};
  cublasLtMatmulHeuristicResult_t choice{};
};

/// It lasts as long as the process, since CUDA may be gone by the time that statics are destroyed.
class Multiplier {
 public:
  Multiplier() {
    check(cublasLtCreate(&library_), "start");
    check(cudaMalloc(&workspace_, workspace_bytes), "allocate 32 MiB for cuBLAS");
  }

  void operator()(const Product& work) {
    const std::scoped_lock lock(mutex_);
    if (plans_.size() >= most_plans) plans_.clear();
    const Shape shape(work);
    Plan& plan = plans_.try_emplace(shape, library_, shape).first->second;
    if (work.bias != nullptr) plan.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, work.bias);
    const float one = 1;
    const float kept = work.accumulates ? 1 : 0;
    check(cublasLtMatmul(library_, &plan.product, &one, work.b.data, &plan.b, work.a.data, &plan.a,
                         &kept, work.result.data, &plan.result, work.result.data, &plan.result,
                         &plan.choice.algo, workspace_, workspace_bytes, cudaStreamLegacy),
          "multiply");
  }

 private:
  std::mutex mutex_;
  cublasLtHandle_t library_ = nullptr;
  void* workspace_ = nullptr;
  std::map<Shape, Plan> plans_;
};

}  // namespace

void launch(const Product& work) {
  static Multiplier multiply;
  multiply(work);
}

int compute_capability() {
  int device = 0;
  cudaDeviceProp properties{};
  check(cudaGetDevice(&device), "name the GPU");
  check(cudaGetDeviceProperties(&properties, device), "describe the GPU");
  return properties.major * 10 + properties.minor;
}

}  // namespace lockstep::transformer::cuda

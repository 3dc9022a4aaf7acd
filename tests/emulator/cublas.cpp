// The calls of cuBLASLt that the model makes, on host memory. ATen does the arithmetic.

#include <ATen/ATen.h>
#include <cublasLt.h>

#include <cstring>
#include <utility>

namespace {

// These two lie in the opaque structures of the same name.

struct MatrixLayout {
  /// cuBLAS keeps a matrix by columns.
  [[nodiscard]] at::Tensor view(const void* data) const {
    const at::ScalarType scalar = type == CUDA_R_32F    ? at::kFloat
                                  : type == CUDA_R_16BF ? at::kBFloat16
                                                        : at::kHalf;
    return at::from_blob(const_cast<void*>(data), {rows, columns}, {1, stride}, scalar);
  }

  cudaDataType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t stride;
};

struct MatmulDesc {
  cublasOperation_t of_a = CUBLAS_OP_N;
  cublasOperation_t of_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

const MatrixLayout& as_layout(cublasLtMatrixLayout_t opaque) {
  return *reinterpret_cast<MatrixLayout*>(opaque);
}

MatmulDesc& as_desc(cublasLtMatmulDesc_t opaque) { return *reinterpret_cast<MatmulDesc*>(opaque); }

template <class Value>
cublasStatus_t assign(Value& to, const void* from, std::size_t bytes) {
  // NOLINTBEGIN(bugprone-sizeof-expression, bugprone-multi-level-implicit-pointer-conversion)
  if (bytes != sizeof to) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&to, from, bytes);
  // NOLINTEND(bugprone-sizeof-expression, bugprone-multi-level-implicit-pointer-conversion)
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasLtCreate(cublasLtHandle_t* /*library*/) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t opaque, std::size_t,
                                                 cudaDataType type, std::uint64_t rows,
                                                 std::uint64_t columns, std::int64_t stride) {
  if (std::cmp_less(stride, rows)) return CUBLAS_STATUS_INVALID_VALUE;
  new (opaque) MatrixLayout{type, static_cast<std::int64_t>(rows),
                            static_cast<std::int64_t>(columns), stride};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t opaque, std::size_t,
                                               cublasComputeType_t, cudaDataType_t) {
  new (opaque) MatmulDesc;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, std::size_t bytes) {
  MatmulDesc& product = as_desc(opaque);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return assign(product.of_a, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return assign(product.of_b, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(product.epilogue, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(product.bias, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t*, int* found) {
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t opaque, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t of_a, const void* b,
                              cublasLtMatrixLayout_t of_b, const void* beta, const void* c,
                              cublasLtMatrixLayout_t of_c, void* d, cublasLtMatrixLayout_t of_d,
                              const cublasLtMatmulAlgo_t*, void*, std::size_t, cudaStream_t) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const MatmulDesc& product = as_desc(opaque);
  const auto operand = [](const void* data, cublasLtMatrixLayout_t layout, cublasOperation_t op) {
    const at::Tensor matrix = as_layout(layout).view(data).to(at::kFloat);
    return op == CUBLAS_OP_T ? matrix.t() : matrix;
  };
  at::Tensor result =
      at::addmm(as_layout(of_c).view(c).to(at::kFloat), operand(a, of_a, product.of_a),
                operand(b, of_b, product.of_b), *static_cast<const float*>(beta),
                *static_cast<const float*>(alpha));
  const MatrixLayout& output = as_layout(of_d);
  if ((product.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
    result += MatrixLayout{output.type, output.rows, 1, output.rows}.view(product.bias);
  }
  if ((product.epilogue & CUBLASLT_EPILOGUE_RELU) != 0) result.relu_();
  output.view(d).copy_(result);
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

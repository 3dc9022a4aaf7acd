#pragma once

#include <cstdint>

#include "apps/transformer/kernels/dropout_mask.hpp"

/// The inner loops of the fused CPU operations, on bare memory. Highway compiles each for several
/// instruction sets and picks one at run time.
namespace lockstep::transformer::simd {

/// A matrix whose rows are dense but may lie apart.
struct Rows {
  float* data = nullptr;
  std::int64_t stride = 0;

  [[nodiscard]] float* operator[](std::int64_t row) const { return data + row * stride; }
  [[nodiscard]] Rows from(std::int64_t row, std::int64_t column) const {
    return {(*this)[row] + column, stride};
  }
};

/// The rows from `begin` to `end` of matrices with `width` columns.
struct Band {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t width = 0;
};

struct Matrix {
  const float* data = nullptr;
  std::int64_t stride = 0;  ///< From row to row, or from column to column if it is transposed.
  bool transposed = false;
};

struct ProductSize {
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
};

/// output = kept * output + a * b, by oneDNN, on the caller's OpenMP threads.
void multiply(const ProductSize& size, const Matrix& a, const Matrix& b, Rows output, float kept);

/// In place, and then a ReLU if it is `rectified`.
void add_bias(const Band& band, const float* bias, bool rectified, Rows values);

/// Adds the bias's gradient to `sums`. If `rectified` has the ReLU's result, what passes back
/// through the ReLU is written to `passed`.
void add_bias_backward(const Band& band, Rows incoming, Rows rectified, Rows passed, float* sums);

/// What both passes of `add_and_norm` work with.
struct Norm {
  DropoutMask mask;
  float epsilon = 0;
  const float* gain = nullptr;
  Rows normal;              ///< The product, which the forward pass replaces with the normed sum.
  float* scales = nullptr;  ///< What it has scaled each row by.
};

struct NormGradients {
  Rows product;
  Rows residual;
  float* bias = nullptr;  ///< This and the next two are added to.
  float* gain = nullptr;
  float* shift = nullptr;
};

/// output = normalize(dropout(product + bias) + residual) * gain + shift
void add_and_norm(const Band& band, const Norm& norm, const float* bias, Rows residual,
                  const float* shift, Rows output);
void add_and_norm_backward(const Band& band, const Norm& norm, Rows incoming,
                           const NormGradients& gradients);

/// A head's weight of a query for a key has the index `first + query * stride + key` in the mask.
struct WeightDropout {
  DropoutMask mask;
  std::int64_t first = 0;
  std::int64_t stride = 0;
};

/// One head of one sentence.
struct Head {
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t width = 0;  ///< A multiple of 8.
  bool causal = false;
  WeightDropout dropout{};
};

struct Qkv {
  Rows q;
  Rows k;
  Rows v;
};

void attend(const Head& head, const Qkv& input, Rows output);
void attend_backward(const Head& head, const Qkv& input, Rows output_gradient, const Qkv& gradient);

/// output = dropout(input) + residual, over the elements from `begin` to `end`. `residual` may be
/// null.
void dropout_add(DropoutMask mask, const float* input, const float* residual, float* output,
                 std::int64_t begin, std::int64_t end);

struct RowLoss {
  float smoothed = 0;
  float nll = 0;
};

/// The cross-entropy of one row of logits, which it overwrites with the smoothed loss's gradient.
RowLoss cross_entropy(float* logits, std::int64_t classes, std::int64_t label, float smoothing);

/// The `count` likeliest classes in order, the lower first among equals, and their
/// log-probabilities.
void best_classes(const float* logits, std::int64_t classes, std::int64_t count,
                  float* log_probabilities, std::int64_t* best);

}  // namespace lockstep::transformer::simd

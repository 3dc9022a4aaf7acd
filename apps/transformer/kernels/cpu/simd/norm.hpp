#pragma once

#include "apps/transformer/kernels/cpu/simd/matrix.hpp"
#include "apps/transformer/kernels/dropout_mask.hpp"

namespace lockstep::transformer::simd {

/// What both passes of `add_and_norm` work with.
struct Norm {
  std::int64_t width = 0;
  DropoutMask mask;
  float epsilon = 0;
  const float* gain = nullptr;
  Rows normal;              ///< The product, which the forward pass replaces with the normed sum.
  float* scales = nullptr;  ///< What it has scaled each row by.
};

/// sums = dropout(product) + residual, which may be null; output = normalize(sums) * gain + shift
void add_and_norm(Band rows, const Norm& norm, Rows residual, const float* shift, Rows output,
                  Rows sums = {});

/// The last step of that again, to the same bits.
void scale_and_shift(Band rows, std::int64_t width, Rows normal, const float* gain,
                     const float* shift, Rows output);

struct NormGradients {
  Rows output;
  Rows residual;
  Rows product;  ///< Its first row is the band's.
  Rows sums{};   ///< May be null.
};

/// Writes the gradients of the residual and the product.
void add_and_norm_backward(Band rows, const Norm& norm, const NormGradients& of);

}  // namespace lockstep::transformer::simd

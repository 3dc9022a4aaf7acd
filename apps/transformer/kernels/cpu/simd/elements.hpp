#pragma once

#include "apps/transformer/kernels/cpu/simd/matrix.hpp"
#include "apps/transformer/kernels/dropout_mask.hpp"

/// The loops in which no element of a row depends on its neighbours.
namespace lockstep::transformer::simd {

/// output = fma(input, factor, base)
void scale_and_add(const float* input, float factor, const float* base, float* output,
                   std::int64_t count);

/// `first` is the mask's index for the first element.
void dropout(DropoutMask mask, std::int64_t first, const float* input, float* output,
             std::int64_t count);

/// Zero where `gate` is at most zero: both passes of a ReLU.
void pass_where_positive(const float* gate, const float* input, float* output, std::int64_t count);

/// Adds each row to `sums` in turn. With `weights`, it adds the product of the two by an fma.
void add_columns(Rows values, Rows weights, std::int64_t rows, Band columns, float* sums);

/// To the nearest bf16 value, and to the even one of two.
void round_to_bf16(const float* input, std::uint16_t* output, std::int64_t count);

}  // namespace lockstep::transformer::simd

#include "apps/transformer/kernels/cpu/simd/norm.hpp"

#include <algorithm>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "apps/transformer/kernels/cpu/simd/norm.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "apps/transformer/kernels/cpu/simd/arithmetic-inl.hpp"

// Each function takes a row through all its steps while it is in the first-level cache.
HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

void norm_forward(const Band rows, const Norm norm, const Rows residual, const float* shift,
                  const Rows output, const Rows sums) {
  const auto width = static_cast<std::int32_t>(norm.width);
  const auto count = static_cast<float>(width);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const auto first = static_cast<std::uint32_t>(row * width);
    const float* skipped = residual[row];
    float* x = norm.normal[row];
    float* y = output[row];
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i) {
      x[i] = fused(x[i], norm.mask.factor(first + i), skipped[i]);
    }
    if (sums.data != nullptr) std::copy_n(x, width, sums[row]);
    const float mean = sum_of(x, width) / count;
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i) x[i] -= mean;
    const float scale = 1 / __builtin_sqrtf(dot_of(x, x, width) / count + norm.epsilon);
    norm.scales[row] = scale;
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i) {
      x[i] *= scale;
      y[i] = fused(x[i], norm.gain[i], shift[i]);
    }
  }
}

void affine_rows(const Band rows, std::int64_t width, const Rows normal, const float* gain,
                 const float* shift, const Rows output) {
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = normal[row];
    float* y = output[row];
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) y[i] = fused(x[i], gain[i], shift[i]);
  }
}

void norm_backward(const Band rows, const Norm norm, const NormGradients of) {
  const auto width = static_cast<std::int32_t>(norm.width);
  const auto count = static_cast<float>(width);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const auto first = static_cast<std::uint32_t>(row * width);
    const float* x = norm.normal[row];
    const float* of_y = of.output[row];
    float* of_sum = of.residual[row];
    float* of_product = of.product[row - rows.begin];
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i) of_sum[i] = of_y[i] * norm.gain[i];
    // The norm undoes a change of a row's mean or of its length, so those parts do not pass.
    const float mean = sum_of(of_sum, width) / count;
    const float along = dot_of(of_sum, x, width) / count;
    const float scale = norm.scales[row];
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i) {
      of_sum[i] = fused(x[i], -along, of_sum[i] - mean) * scale;
    }
    if (of.sums.data != nullptr) {
      const float* around = of.sums[row];
#pragma omp simd
      for (std::int32_t i = 0; i < width; ++i) of_sum[i] += around[i];
    }
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i)
      of_product[i] = of_sum[i] * norm.mask.factor(first + i);
  }
}

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::transformer::simd {

HWY_EXPORT(norm_forward);
HWY_EXPORT(affine_rows);
HWY_EXPORT(norm_backward);

void add_and_norm(Band rows, const Norm& norm, Rows residual, const float* shift, Rows output,
                  Rows sums) {
  HWY_DYNAMIC_DISPATCH(norm_forward)(rows, norm, residual, shift, output, sums);
}

void scale_and_shift(Band rows, std::int64_t width, Rows normal, const float* gain,
                     const float* shift, Rows output) {
  HWY_DYNAMIC_DISPATCH(affine_rows)(rows, width, normal, gain, shift, output);
}

void add_and_norm_backward(Band rows, const Norm& norm, const NormGradients& of) {
  HWY_DYNAMIC_DISPATCH(norm_backward)(rows, norm, of);
}

}  // namespace lockstep::transformer::simd
#endif

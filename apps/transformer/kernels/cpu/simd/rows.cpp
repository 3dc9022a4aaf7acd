#include "apps/transformer/kernels/cpu/simd/simd.hpp"

#include <cmath>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "apps/transformer/kernels/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

// Each function takes a row through all its steps while it is in the first-level cache. The plain
// loops are widened by the compiler to this target's vectors.
HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

HWY_INLINE float mean_of(const float* row, std::int64_t width) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  auto sums = hn::Zero(d);
  std::int64_t i = 0;
  for (; i + lanes <= width; i += lanes) sums = hn::Add(sums, hn::LoadU(d, row + i));
  float sum = hn::GetLane(hn::SumOfLanes(d, sums));
  for (; i < width; ++i) sum += row[i];
  return sum / static_cast<float>(width);
}

HWY_INLINE float mean_product(const float* a, const float* b, std::int64_t width) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  auto sums = hn::Zero(d);
  std::int64_t i = 0;
  for (; i + lanes <= width; i += lanes) {
    sums = hn::MulAdd(hn::LoadU(d, a + i), hn::LoadU(d, b + i), sums);
  }
  float sum = hn::GetLane(hn::SumOfLanes(d, sums));
  for (; i < width; ++i) sum += a[i] * b[i];
  return sum / static_cast<float>(width);
}

void bias_forward(const Band band, const float* bias, bool rectified, const Rows values) {
  // A NaN is less than nothing, and so passes.
  const float least = rectified ? 0 : -INFINITY;
  for (std::int64_t row = band.begin; row < band.end; ++row) {
    float* value = values[row];
#pragma omp simd
    for (std::int64_t i = 0; i < band.width; ++i) {
      const float sum = value[i] + bias[i];
      value[i] = sum < least ? least : sum;
    }
  }
}

void bias_backward(const Band band, const Rows incoming, const Rows rectified, const Rows passed,
                   float* sums) {
  for (std::int64_t row = band.begin; row < band.end; ++row) {
    const float* gradient = incoming[row];
    if (rectified.data != nullptr) {
      const float* result = rectified[row];
      float* kept = passed[row];
#pragma omp simd
      for (std::int64_t i = 0; i < band.width; ++i) {
        const float value = gradient[i];
        kept[i] = result[i] <= 0 ? 0 : value;
      }
      gradient = kept;
    }
#pragma omp simd
    for (std::int64_t i = 0; i < band.width; ++i) sums[i] += gradient[i];
  }
}

void dropout_range(const DropoutMask mask, const float* input, const float* residual, float* output,
                   std::int64_t begin, std::int64_t end) {
  if (residual == nullptr) {
#pragma omp simd
    for (std::int64_t i = begin; i < end; ++i) {
      output[i] = input[i] * mask.factor(static_cast<std::uint32_t>(i));
    }
  } else {
#pragma omp simd
    for (std::int64_t i = begin; i < end; ++i) {
      output[i] = input[i] * mask.factor(static_cast<std::uint32_t>(i)) + residual[i];
    }
  }
}

void norm_forward(const Band band, const Norm norm, const float* bias, const Rows residual,
                  const float* shift, const Rows output) {
  const auto width = static_cast<std::int32_t>(band.width);
  for (std::int64_t row = band.begin; row < band.end; ++row) {
    const auto first = static_cast<std::uint32_t>(row * width);
    const float* skipped = residual[row];
    float* x = norm.normal[row];
    float* y = output[row];
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i) {
      x[i] = (x[i] + bias[i]) * norm.mask.factor(first + i) + skipped[i];
    }
    const float mean = mean_of(x, width);
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i) x[i] -= mean;
    const float scale = 1 / std::sqrt(mean_product(x, x, width) + norm.epsilon);
    norm.scales[row] = scale;
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i) {
      x[i] *= scale;
      y[i] = x[i] * norm.gain[i] + shift[i];
    }
  }
}

void norm_backward(const Band band, const Norm norm, const Rows incoming, const NormGradients of) {
  const auto width = static_cast<std::int32_t>(band.width);
  for (std::int64_t row = band.begin; row < band.end; ++row) {
    const auto first = static_cast<std::uint32_t>(row * width);
    const float* x = norm.normal[row];
    const float* of_y = incoming[row];
    float* of_sum = of.residual[row];
    float* of_product = of.product[row];
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i) {
      of.shift[i] += of_y[i];
      of.gain[i] += of_y[i] * x[i];
      of_sum[i] = of_y[i] * norm.gain[i];
    }
    // The norm undoes a change of a row's mean or of its length, so those parts do not pass.
    const float mean = mean_of(of_sum, width);
    const float along = mean_product(of_sum, x, width);
    const float scale = norm.scales[row];
#pragma omp simd
    for (std::int32_t i = 0; i < width; ++i) {
      of_sum[i] = (of_sum[i] - mean - x[i] * along) * scale;
      of_product[i] = of_sum[i] * norm.mask.factor(first + i);
      of.bias[i] += of_product[i];
    }
  }
}

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::transformer::simd {

HWY_EXPORT(bias_forward);
HWY_EXPORT(bias_backward);
HWY_EXPORT(dropout_range);
HWY_EXPORT(norm_forward);
HWY_EXPORT(norm_backward);

void add_bias(const Band& band, const float* bias, bool rectified, Rows values) {
  HWY_DYNAMIC_DISPATCH(bias_forward)(band, bias, rectified, values);
}

void add_bias_backward(const Band& band, Rows incoming, Rows rectified, Rows passed, float* sums) {
  HWY_DYNAMIC_DISPATCH(bias_backward)(band, incoming, rectified, passed, sums);
}

void dropout_add(DropoutMask mask, const float* input, const float* residual, float* output,
                 std::int64_t begin, std::int64_t end) {
  HWY_DYNAMIC_DISPATCH(dropout_range)(mask, input, residual, output, begin, end);
}

void add_and_norm(const Band& band, const Norm& norm, const float* bias, Rows residual,
                  const float* shift, Rows output) {
  HWY_DYNAMIC_DISPATCH(norm_forward)(band, norm, bias, residual, shift, output);
}

void add_and_norm_backward(const Band& band, const Norm& norm, Rows incoming,
                           const NormGradients& gradients) {
  HWY_DYNAMIC_DISPATCH(norm_backward)(band, norm, incoming, gradients);
}

}  // namespace lockstep::transformer::simd
#endif

#include "apps/transformer/kernels/cpu/simd/elements.hpp"

#include <algorithm>
#include <array>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "apps/transformer/kernels/cpu/simd/elements.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "apps/transformer/kernels/cpu/simd/arithmetic-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

void scale_loop(const float* input, float factor, const float* base, float* output,
                std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) output[i] = fused(input[i], factor, base[i]);
}

void dropout_loop(const DropoutMask mask, std::int64_t first, const float* input, float* output,
                  std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    output[i] = input[i] * mask.factor(static_cast<std::uint32_t>(first + i));
  }
}

void rectify_loop(const float* gate, const float* input, float* output, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    const float value = input[i];
    output[i] = gate[i] <= 0 ? 0 : value;
  }
}

/// It works on a copy of the sums, whose cache lines another thread's columns may share.
void columns_loop(const Rows values, const Rows weights, std::int64_t rows, const Band columns,
                  float* sums) {
  alignas(64) std::array<float, 128> own{};
  for (std::int64_t first = columns.begin; first < columns.end; first += own.size()) {
    const std::int64_t count = std::min<std::int64_t>(own.size(), columns.end - first);
    std::copy_n(sums + first, count, own.begin());
    for (std::int64_t row = 0; row < rows; ++row) {
      const float* value = values[row] + first;
      if (weights.data == nullptr) {
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i) own[i] += value[i];
      } else {
        const float* weight = weights[row] + first;
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i) own[i] = fused(value[i], weight[i], own[i]);
      }
    }
    std::copy_n(own.begin(), count, sums + first);
  }
}

void rounding_loop(const float* input, std::uint16_t* output, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    const auto bits = __builtin_bit_cast(std::uint32_t, input[i]);
    const std::uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
    output[i] = static_cast<std::uint16_t>(__builtin_isnan(input[i]) ? 0x7fc0 : rounded >> 16);
  }
}

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::transformer::simd {

HWY_EXPORT(scale_loop);
HWY_EXPORT(dropout_loop);
HWY_EXPORT(rectify_loop);
HWY_EXPORT(columns_loop);
HWY_EXPORT(rounding_loop);

void scale_and_add(const float* input, float factor, const float* base, float* output,
                   std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(scale_loop)(input, factor, base, output, count);
}

void dropout(DropoutMask mask, std::int64_t first, const float* input, float* output,
             std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(dropout_loop)(mask, first, input, output, count);
}

void pass_where_positive(const float* gate, const float* input, float* output, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(rectify_loop)(gate, input, output, count);
}

void add_columns(Rows values, Rows weights, std::int64_t rows, Band columns, float* sums) {
  HWY_DYNAMIC_DISPATCH(columns_loop)(values, weights, rows, columns, sums);
}

void round_to_bf16(const float* input, std::uint16_t* output, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(rounding_loop)(input, output, count);
}

}  // namespace lockstep::transformer::simd
#endif

#include "apps/transformer/kernels/cpu/simd/simd.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "apps/transformer/kernels/cpu/simd/dropout.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

/// The mask is scalar code, which the compiler widens to this target's vectors.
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

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::transformer::simd {

HWY_EXPORT(dropout_range);

void dropout_add(DropoutMask mask, const float* input, const float* residual, float* output,
                 std::int64_t begin, std::int64_t end) {
  HWY_DYNAMIC_DISPATCH(dropout_range)(mask, input, residual, output, begin, end);
}

}  // namespace lockstep::transformer::simd
#endif

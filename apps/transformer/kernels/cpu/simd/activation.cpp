#include "apps/transformer/kernels/cpu/simd/activation.hpp"

#include <numbers>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "apps/transformer/kernels/cpu/simd/activation.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "apps/transformer/kernels/cpu/simd/arithmetic-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

/// Each activation is x times a gate, which rises from 0 to 1.
struct Gate {
  float value;
  float slope;
};

HWY_INLINE Gate logistic(float x) {
  const float power = exp_below_zero(-__builtin_fabsf(x));
  const float upper = 1 / (1 + power);
  const float lower = power * upper;
  return {x < 0 ? lower : upper, lower * upper};
}

/// (1 + tanh(u)) / 2 is the logistic function of 2u.
HWY_INLINE Gate tanh_gate(float x) {
  constexpr float linear = 1.5957691F;  // Twice the root of 2 / pi.
  constexpr float cubic = linear * 0.044715F;
  const Gate gate = logistic(x * fused(x * x, cubic, linear));
  return {gate.value, gate.slope * fused(x * x, 3 * cubic, linear)};
}

/// The normal distribution, by formula 7.1.26 of Abramowitz and Stegun, which is within 1e-7.
HWY_INLINE Gate normal_gate(float x) {
  const float power = exp_below_zero(x * x * -0.5F);
  const float t = 1 / fused(__builtin_fabsf(x), 0.3275911F / std::numbers::sqrt2_v<float>, 1);
  float sum = fused(fused(1.061405429F, t, -1.453152027F), t, 1.421413741F);
  sum = fused(fused(sum, t, -0.284496736F), t, 0.254829592F);
  const float tail = sum * t * power * 0.5F;
  return {x < 0 ? tail : 1 - tail, power * 0.39894228F};
}

template <Gate (*gate_of)(float)>
void gated(const float* input, float* values, float* slopes, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    const float x = input[i];
    values[i] = x * gate_of(x).value;
    slopes[i] = fused(x, gate_of(x).slope, gate_of(x).value);
  }
}

void activation_loop(Activation activation, const float* input, float* values, float* slopes,
                     std::int64_t count) {
  if (activation == Activation::swish) {
    gated<logistic>(input, values, slopes, count);
  } else if (activation == Activation::gelu_tanh) {
    gated<tanh_gate>(input, values, slopes, count);
  } else {
    gated<normal_gate>(input, values, slopes, count);
  }
}

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::transformer::simd {

HWY_EXPORT(activation_loop);

void activate(Activation activation, const float* input, float* values, float* slopes,
              std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(activation_loop)(activation, input, values, slopes, count);
}

}  // namespace lockstep::transformer::simd
#endif

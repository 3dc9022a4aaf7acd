// Highway's guard, which lets this file in once for each instruction set.
#if defined(LOCKSTEP_SIMD_ARITHMETIC_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_SIMD_ARITHMETIC_INL
#undef LOCKSTEP_SIMD_ARITHMETIC_INL
#else
#define LOCKSTEP_SIMD_ARITHMETIC_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <numbers>

// Plain scalar code, which the compiler widens to this target's vectors in the loops that call it.
HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

/// a * b + c, rounded once.
HWY_INLINE float fused(float a, float b, float c) {
#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2
  // There is no such instruction. The product is exact in double precision. Where the sum is not,
  // it is moved to its odd neighbour, which no float is halfway to, so that two roundings make one.
  const double product = static_cast<double>(a) * b;
  const double sum = product + c;
  const double taken = sum - product;
  const double lost = (product - (sum - taken)) + (c - taken);
  const auto bits = __builtin_bit_cast(std::uint64_t, sum);
  const double side = lost * sum;
  const double odd = __builtin_bit_cast(double, (side < 0 ? bits - 1 : bits) | 1);
  return static_cast<float>(__builtin_fabs(side) > 0 ? odd : sum);
#else
  return __builtin_fmaf(a, b, c);
#endif
}

/// e^x for x <= 0. Below -60 it gives 0, so that no later product meets a subnormal number. A NaN
/// stays one.
HWY_INLINE float exp_below_zero(float x) {
  // x = n ln 2 + r. Adding this rounds to a whole number, and leaves n + 127 in the low bits.
  constexpr float rounder = 0x1.8p23F + 127;
  const float shifted = fused(x, std::numbers::log2e_v<float>, rounder);
  const float n = shifted - rounder;
  // In two parts, the first of which has so few digits that its product is exact.
  const float r = fused(n, 2.12194440e-4F, fused(n, -355.0F / 512, x));
  // Taylor's series, which is within 2e-7 for |r| <= ln 2 / 2.
  float sum = fused(1.0F / 720, r, 1.0F / 120);
  sum = fused(fused(sum, r, 1.0F / 24), r, 1.0F / 6);
  sum = fused(fused(fused(sum, r, 0.5F), r, 1), r, 1);
  const float power = __builtin_bit_cast(float, __builtin_bit_cast(std::uint32_t, shifted) << 23);
  return x < -60 ? 0 : sum * power;
}

/// How many running results a reduction along a row has, however wide the vectors are.
inline constexpr int virtual_lanes = 16;

/// Lane `i % 16` takes element `i`, by `lane = step(lane, i)` for rising `i`. Then `join` folds the
/// upper half of the lanes onto the lower, until one is left.
template <class Step, class Join>
HWY_INLINE float reduce_row(std::int64_t count, float start, Step step, Join join) {
  std::array<float, virtual_lanes> lanes{};
  lanes.fill(start);
  std::int64_t first = 0;
  for (; first + virtual_lanes <= count; first += virtual_lanes) {
#pragma omp simd
    for (int i = 0; i < virtual_lanes; ++i) lanes[i] = step(lanes[i], first + i);
  }
  for (std::int64_t i = first; i < count; ++i) lanes[i - first] = step(lanes[i - first], i);
#pragma omp simd
  for (int i = 0; i < 8; ++i) lanes[i] = join(lanes[i], lanes[i + 8]);
#pragma omp simd
  for (int i = 0; i < 4; ++i) lanes[i] = join(lanes[i], lanes[i + 4]);
  return join(join(lanes[0], lanes[2]), join(lanes[1], lanes[3]));
}

template <class Step>
HWY_INLINE float sum_row(std::int64_t count, Step step) {
  return reduce_row(count, 0, step, [](float a, float b) HWY_ATTR { return a + b; });
}

HWY_INLINE float sum_of(const float* row, std::int64_t count) {
  return sum_row(count, [row](float sum, std::int64_t i) HWY_ATTR { return sum + row[i]; });
}

HWY_INLINE float dot_of(const float* a, const float* b, std::int64_t count) {
  return sum_row(count, [=](float sum, std::int64_t i) HWY_ATTR { return fused(a[i], b[i], sum); });
}

/// The processors' own instructions for this disagree on NaNs and on zeros of both signs.
HWY_INLINE float larger(float kept, float other) { return other > kept ? other : kept; }

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

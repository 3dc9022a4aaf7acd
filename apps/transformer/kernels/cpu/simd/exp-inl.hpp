// Highway's guard, which lets this file in once for each instruction set.
#if defined(LOCKSTEP_SIMD_EXP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_SIMD_EXP_INL
#undef LOCKSTEP_SIMD_EXP_INL
#else
#define LOCKSTEP_SIMD_EXP_INL
#endif

#include <hwy/highway.h>

#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

/// e^x for the x <= 0 of a softmax, in half the instructions of Highway's general one. Below -60 it
/// gives 0, so that no later product meets a subnormal number. A NaN stays one.
template <class D>
HWY_INLINE hwy::HWY_NAMESPACE::Vec<D> exp_below_zero(D d, hwy::HWY_NAMESPACE::Vec<D> x) {
  namespace hn = hwy::HWY_NAMESPACE;
  // x = n ln 2 + r. Adding this rounds to a whole number, and leaves n + 127 in the low bits.
  const auto rounder = hn::Set(d, 0x1.8p23F + 127);
  const auto shifted = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), rounder);
  const auto n = hn::Sub(shifted, rounder);
  // In two parts, the first of which has so few digits that its product is exact.
  const auto r =
      hn::MulAdd(n, hn::Set(d, 2.12194440e-4F), hn::NegMulAdd(n, hn::Set(d, 355.0F / 512), x));
  // Taylor's series, which is within 2e-7 for |r| <= ln 2 / 2.
  auto sum = hn::Set(d, 1.0F / 720);
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    sum = hn::MulAdd(sum, r, hn::Set(d, term));
  }
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -60.0F)), hn::Mul(sum, hn::BitCast(d, power)));
}

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

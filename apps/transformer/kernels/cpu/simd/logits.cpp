#include "apps/transformer/kernels/cpu/simd/logits.hpp"

#include <algorithm>

#include "lockstep/portable.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "apps/transformer/kernels/cpu/simd/logits.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "apps/transformer/kernels/cpu/simd/arithmetic-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

HWY_INLINE float log_of(float x) { return static_cast<float>(portable::log(x)); }

/// A few passes over a row that stays in cache.
RowLoss row_cross_entropy(float* logits, std::int64_t classes, std::int64_t label,
                          float smoothing) {
  const float label_logit = logits[label];
  const float maximum = reduce_row(
      classes, label_logit,
      [=](float most, std::int64_t i) HWY_ATTR { return larger(most, logits[i]); },
      [](float a, float b) HWY_ATTR { return larger(a, b); });
  const float logit_sum = sum_of(logits, classes);
  const float partition = sum_row(classes, [=](float sum, std::int64_t i) HWY_ATTR {
    logits[i] = exp_below_zero(logits[i] - maximum);
    return sum + logits[i];
  });

  const float inverse = 1 / partition;
  const float floor = smoothing / static_cast<float>(classes);
#pragma omp simd
  for (std::int64_t i = 0; i < classes; ++i) logits[i] = fused(logits[i], inverse, -floor);
  logits[label] -= 1 - smoothing;

  const float log_partition = maximum + log_of(partition);
  return {log_partition - (1 - smoothing) * label_logit - floor * logit_sum,
          log_partition - label_logit};
}

/// Few vectors hold a logit that beats the list's last, so most cost one comparison.
void row_best_classes(const float* logits, std::int64_t classes, std::int64_t count, float* values,
                      std::int64_t* best) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const auto consider = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      if (i >= count && !(logits[i] > values[count - 1])) continue;
      std::int64_t place = std::min(i, count - 1);
      for (; place > 0 && logits[i] > values[place - 1]; --place) {
        values[place] = values[place - 1];
        best[place] = best[place - 1];
      }
      values[place] = logits[i];
      best[place] = i;
    }
  };
  const std::int64_t whole = classes / lanes * lanes;
  for (std::int64_t i = 0; i < whole; i += lanes) {
    if (i < count ||
        !hn::AllFalse(d, hn::Gt(hn::LoadU(d, logits + i), hn::Set(d, values[count - 1])))) {
      consider(i, i + lanes);
    }
  }
  consider(whole, classes);

  const float maximum = values[0];
  const float log_partition = log_of(sum_row(classes, [=](float sum, std::int64_t i) HWY_ATTR {
    return sum + exp_below_zero(logits[i] - maximum);
  }));
  for (std::int64_t i = 0; i < count; ++i) values[i] = values[i] - maximum - log_partition;
}

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::transformer::simd {

HWY_EXPORT(row_cross_entropy);
HWY_EXPORT(row_best_classes);

RowLoss cross_entropy(float* logits, std::int64_t classes, std::int64_t label, float smoothing) {
  return HWY_DYNAMIC_DISPATCH(row_cross_entropy)(logits, classes, label, smoothing);
}

void best_classes(const float* logits, std::int64_t classes, std::int64_t count,
                  float* log_probabilities, std::int64_t* best) {
  HWY_DYNAMIC_DISPATCH(row_best_classes)(logits, classes, count, log_probabilities, best);
}

}  // namespace lockstep::transformer::simd
#endif

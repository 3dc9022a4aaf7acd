#include "apps/transformer/kernels/cpu/simd/logits.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "apps/transformer/kernels/cpu/simd/pick.hpp"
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

HWY_INLINE float maximum_of(const float* row, std::int64_t count, float start) {
  return reduce_row(
      count, start, [=](float most, std::int64_t i) HWY_ATTR { return larger(most, row[i]); },
      [](float a, float b) HWY_ATTR { return larger(a, b); });
}

/// A target distribution: a floor under all classes, and peaks on a few.
class Shares {
 public:
  Shares(const Target& target, std::int64_t classes)
      : target_(target),
        floor_((1 - target.teacher_weight) * target.smoothing / static_cast<float>(classes)) {
    for (std::size_t k = 0; k < target.teacher_classes.size(); ++k) teacher_sum_ += odds_of(k);
  }

  [[nodiscard]] float floor() const { return floor_; }

  template <class Visit>
  void for_each_peak(Visit visit) const {
    visit(target_.label, (1 - target_.teacher_weight) * (1 - target_.smoothing));
    for (std::size_t k = 0; k < target_.teacher_classes.size(); ++k) {
      visit(target_.teacher_classes[k], target_.teacher_weight * odds_of(k) / teacher_sum_);
    }
  }

  void subtract_peaks(float* row) const {
    for_each_peak([row](std::int64_t place, float share) { row[place] -= share; });
  }

 private:
  [[nodiscard]] float odds_of(std::size_t k) const {
    const float* all = target_.teacher_log_probabilities;
    return exp_below_zero(all[k] - all[0]);
  }

  const Target& target_;
  float floor_;
  float teacher_sum_ = 0;
};

struct Softmax {
  RowLoss loss;
  float inverse;  ///< What turns the row into probabilities.
};

/// Overwrites the logits with their exponentials, in a few passes over a row that stays in cache.
Softmax exponentiate(float* logits, std::int64_t classes, std::int64_t label,
                     const Shares& shares) {
  const float label_logit = logits[label];
  const float maximum = maximum_of(logits, classes, label_logit);
  const float logit_sum = sum_of(logits, classes);
  float at_peaks = 0;
  shares.for_each_peak([&](std::int64_t place, float share) { at_peaks += share * logits[place]; });
  const float partition = sum_row(classes, [=](float sum, std::int64_t i) HWY_ATTR {
    logits[i] = exp_below_zero(logits[i] - maximum);
    return sum + logits[i];
  });
  const float log_partition = maximum + log_of(partition);
  return {{log_partition - at_peaks - shares.floor() * logit_sum, log_partition - label_logit},
          1 / partition};
}

RowLoss row_cross_entropy(float* logits, std::int64_t classes, const Target& target) {
  const Shares shares(target, classes);
  const Softmax softmax = exponentiate(logits, classes, target.label, shares);
  const float inverse = softmax.inverse;
  const float floor = shares.floor();
#pragma omp simd
  for (std::int64_t i = 0; i < classes; ++i) logits[i] = fused(logits[i], inverse, -floor);
  shares.subtract_peaks(logits);
  return softmax.loss;
}

/// With the gap d between the two rows of logits, the divergences add up to E_p[d] - E_q[d]. The
/// gradient of that in the first row is p - q + p (d - E_p[d]).
RowLoss pair_cross_entropy(float* first, float* second, std::int64_t classes, const Target& target,
                           float consistency, float* gap) {
#pragma omp simd
  for (std::int64_t i = 0; i < classes; ++i) gap[i] = first[i] - second[i];
  const Shares shares(target, classes);
  const Softmax a = exponentiate(first, classes, target.label, shares);
  const Softmax b = exponentiate(second, classes, target.label, shares);
  const float under_p = dot_of(first, gap, classes) * a.inverse;
  const float under_q = dot_of(second, gap, classes) * b.inverse;
  const float floor = shares.floor();
#pragma omp simd
  for (std::int64_t i = 0; i < classes; ++i) {
    const float p = first[i] * a.inverse;
    const float q = second[i] * b.inverse;
    first[i] = fused(fused(p, gap[i] - under_p, p - q), consistency, p - floor);
    second[i] = fused(fused(q, under_q - gap[i], q - p), consistency, q - floor);
  }
  shares.subtract_peaks(first);
  shares.subtract_peaks(second);
  return {fused(under_p - under_q, consistency, a.loss.smoothed + b.loss.smoothed),
          a.loss.nll + b.loss.nll};
}

HWY_INLINE float log_partition_of(const float* logits, std::int64_t classes, float maximum) {
  return log_of(sum_row(classes, [=](float sum, std::int64_t i) HWY_ATTR {
    return sum + exp_below_zero(logits[i] - maximum);
  }));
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
  const float log_partition = log_partition_of(logits, classes, maximum);
  for (std::int64_t i = 0; i < count; ++i) values[i] = values[i] - maximum - log_partition;
}

Drawn row_draw(const float* logits, std::int64_t classes, const Draw draw, double uniform) {
  const float maximum = maximum_of(logits, classes, logits[0]);
  const float log_partition = log_partition_of(logits, classes, maximum);
  if (!std::isfinite(log_partition)) return {0, NAN};

  std::vector<float> allowed(logits, logits + classes);
  if (draw.banned >= 0) allowed.at(draw.banned) = -INFINITY;
  const float best = maximum_of(allowed.data(), classes, allowed[0]);
  std::vector<std::int32_t> weights(classes);
#pragma omp simd
  for (std::int64_t i = 0; i < classes; ++i) {
    weights[i] = static_cast<std::int32_t>(exp_below_zero((allowed[i] - best) / draw.temperature) *
                                           Draw::weight_of_best);
  }
  const std::int64_t place = pick(weights, draw, uniform);
  return {place, logits[place] - maximum - log_partition};
}

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::transformer::simd {

HWY_EXPORT(row_cross_entropy);
HWY_EXPORT(pair_cross_entropy);
HWY_EXPORT(row_best_classes);
HWY_EXPORT(row_draw);

RowLoss cross_entropy(float* logits, std::int64_t classes, const Target& target) {
  return HWY_DYNAMIC_DISPATCH(row_cross_entropy)(logits, classes, target);
}

RowLoss paired_cross_entropy(float* first, float* second, std::int64_t classes,
                             const Target& target, float consistency, float* room) {
  return HWY_DYNAMIC_DISPATCH(pair_cross_entropy)(first, second, classes, target, consistency,
                                                  room);
}

Drawn draw_class(const float* logits, std::int64_t classes, const Draw& draw, double uniform) {
  return HWY_DYNAMIC_DISPATCH(row_draw)(logits, classes, draw, uniform);
}

void best_classes(const float* logits, std::int64_t classes, std::int64_t count,
                  float* log_probabilities, std::int64_t* best) {
  HWY_DYNAMIC_DISPATCH(row_best_classes)(logits, classes, count, log_probabilities, best);
}

}  // namespace lockstep::transformer::simd
#endif

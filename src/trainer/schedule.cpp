#include "lockstep/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lockstep/portable.hpp"
#include "src/support/require.hpp"

namespace lockstep::schedule {
namespace {

double ratio(std::int64_t numerator, std::int64_t denominator) {
  return static_cast<double>(numerator) / static_cast<double>(denominator);
}

Schedule after_warmup(std::int64_t warmup, std::function<double(std::int64_t)> curve) {
  require_at_least("the warm-up", warmup, 0);
  return {[warmup, curve = std::move(curve)](std::int64_t step) {
    return step < warmup ? ratio(step, warmup) : curve(step);
  }};
}

}  // namespace

Schedule constant(std::int64_t warmup) {
  return after_warmup(warmup, [](std::int64_t) { return 1.0; });
}

Schedule inverse_sqrt(std::int64_t warmup) {
  const std::int64_t peak = std::max<std::int64_t>(warmup, 1);
  return after_warmup(warmup, [peak](std::int64_t step) { return std::sqrt(ratio(peak, step)); });
}

Schedule noam(std::int64_t width, std::int64_t warmup) {
  require_at_least("the width", width, 1);
  const double peak = std::sqrt(ratio(1, width * std::max<std::int64_t>(warmup, 1)));
  return {[peak, curve = inverse_sqrt(warmup)](std::int64_t step) { return peak * curve(step); }};
}

Schedule cosine(std::int64_t warmup, std::int64_t last, double floor) {
  require(last > warmup, "a cosine schedule that ends at step {} cannot warm up for {}", last,
          warmup);
  require(floor >= 0 && floor <= 1, "the floor of a cosine schedule must be from 0 to 1, not {}",
          floor);
  return after_warmup(warmup, [=](std::int64_t step) {
    const double angle = std::numbers::pi * std::min(1.0, ratio(step - warmup, last - warmup));
    return floor + (1 - floor) * (1 + portable::cos(angle)) / 2;
  });
}

Schedule reduce_on_plateau(Plateau plateau, Schedule base) {
  base.plateau = plateau;
  return base;
}

}  // namespace lockstep::schedule

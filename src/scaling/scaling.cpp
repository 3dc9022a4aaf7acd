#include "lockstep/scaling.hpp"

#include <algorithm>
#include <cmath>

#include "lockstep/portable.hpp"
#include "src/support/require.hpp"

namespace lockstep {

/// Batch i's mean gradient has the expected squared norm signal + variance / n_i. So `of_batches`
/// is signal + k variance / N, and `of_update` is signal + variance / N, whatever the n_i are.
void GradientNoise::add(const GradientNorms& norms, int base_batches) {
  require(norms.batches >= 2, "the noise takes two batches to estimate, not {}", norms.batches);
  const auto k = static_cast<double>(norms.batches);
  require_at_least("base_batches", base_batches, 1);
  const double scale = k / base_batches;
  const double kept = portable::pow(0.999, scale);
  const auto fade_in = [kept](double& sum, double value) { sum = kept * sum + (1 - kept) * value; };
  // A few elements with a young, small denominator can make one update's norms thousands of times
  // the next one's, and that update would then be all of the estimate. So each counts alike.
  const double unit = norms.preconditioned && norms.of_batches > 0 ? norms.of_batches : 1;
  const double of_batches = norms.of_batches / unit;
  const double of_update = norms.of_update / unit;
  fade_in(signal, (k * of_update - of_batches) / (k - 1));
  fade_in(variance, static_cast<double>(norms.samples) * (of_batches - of_update) / (k - 1));
  fade_in(base_samples, static_cast<double>(norms.samples) / scale);
  fade_in(weight, 1);
}

double GradientNoise::noise_scale() const {
  if (variance <= 0) return 0;
  return signal > 0 ? variance / signal : HUGE_VAL;
}

double GradientNoise::gain(double scale) const {
  if (scale <= 1 || variance <= 0) return 1;
  const double noise = variance / base_samples * weight;
  const double mu = std::max(signal, 0.0);
  return std::clamp((noise + mu) / (noise / scale + mu), 1.0, scale);
}

namespace lr_scaling {

LrScaling none() {
  return {"none", [](const ScaledUpdate& /*update*/) { return 1.0; }};
}

LrScaling adascale() { return {"adascale", &ScaledUpdate::gain}; }

LrScaling adamscale() {
  return {"adamscale", [](const ScaledUpdate& update) { return std::sqrt(update.gain); }};
}

LrScaling linear() { return {"linear", &ScaledUpdate::scale}; }

LrScaling sqrt() {
  return {"sqrt", [](const ScaledUpdate& update) { return std::sqrt(update.scale); }};
}

LrScaling legw(std::int64_t warmup) {
  require_at_least("the warm-up", warmup, 0);
  const auto ramp = [warmup](double step) {
    return std::min(1.0, step / static_cast<double>(warmup));
  };
  return {fmt::format("legw over {}", warmup), [ramp](const ScaledUpdate& update) {
            const double stretched = ramp(static_cast<double>(update.updates) + 1);
            const double scheduled = ramp(std::floor(update.progress) + 1);
            return std::sqrt(update.scale) * stretched / scheduled;
          }};
}

}  // namespace lr_scaling
}  // namespace lockstep

#include "src/scaling/scaled_progress.hpp"

#include <algorithm>

#include "src/checkpoint/sections.hpp"

namespace lockstep {

double ScaledProgress::epochs_done() {
  const auto whole = static_cast<double>(state_.epoch - 1);
  return state_.into_epoch == 0 ? whole : whole + state_.into_epoch / epoch_length();
}

UpdateScale ScaledProgress::begin_update(std::int64_t update, std::int64_t batches) {
  // A short update counts in full in the recipe too.
  const double scale = std::max(1.0, static_cast<double>(batches) / scaling_.base_batches);
  gain_ = state_.noise.gain(scale);
  const double factor = scaling_.rule.factor({scale, gain_, state_.updates, state_.progress});
  require(std::isfinite(factor) && factor >= 0, "the rule '{}' scales the rate of update {} by {}",
          scaling_.rule.name, update, factor);

  // An update that is skipped uses up its part of an epoch, as it would in the recipe.
  state_.into_epoch += gain_;
  while (state_.into_epoch > 0 && state_.into_epoch >= epoch_length()) {
    state_.into_epoch -= epoch_length();
    state_.epoch_length = 0;
    ++state_.epoch;
  }
  return {gain_, gain_ / scale, factor};
}

ScalingReport ScaledProgress::end_update(std::int64_t batches, const UpdateResult& result) {
  if (result.norms) state_.noise.add(*result.norms, scaling_.base_batches);
  if (result.outcome == UpdateOutcome::applied) {
    ++state_.updates;
    state_.progress += gain_;
  }
  return {batches, gain_, state_.noise.noise_scale(), state_.progress, result.sync_seconds};
}

double ScaledProgress::epoch_length() {
  if (state_.epoch_length == 0) {
    const std::int64_t base = scaling_.base_batches;
    state_.epoch_length =
        std::max<std::int64_t>((data_.batch_count(state_.epoch) + base - 1) / base, 1);
  }
  return static_cast<double>(state_.epoch_length);
}

void ScaledProgress::save(Checkpoint& checkpoint) const {
  write_section(checkpoint, "scaling", state_);
}

void ScaledProgress::load(const Checkpoint& checkpoint) {
  state_ = read_section<State>(checkpoint, "scaling");
}

}  // namespace lockstep

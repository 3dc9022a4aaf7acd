#pragma once

#include <optional>

#include "lockstep/numerics.hpp"
#include "lockstep/update.hpp"

namespace lockstep::replica {

/// Dynamic loss scaling. All ranks see the same outcomes, and so keep the same scale.
class LossScaler {
 public:
  /// With no `scaling`, the scale stays at 1.
  explicit LossScaler(std::optional<LossScaling> scaling) : scaling_(scaling) {}

  [[nodiscard]] LossScale scale() const { return scale_; }

  /// A run that comes from fp16 into another precision leaves its scale behind.
  void restore(LossScale scale) { scale_ = scaling_ ? scale : LossScale{}; }

  /// Moves the scale on after an update. Returns `overflow` in place of `non_finite` if there is a
  /// lower scale left to try.
  UpdateOutcome adapt(UpdateOutcome outcome) {
    if (!scaling_) return outcome;
    if (outcome == UpdateOutcome::non_finite && scale_.value / 2 >= scaling_->minimum) {
      scale_ = {scale_.value / 2};
      return UpdateOutcome::overflow;
    }
    if (outcome == UpdateOutcome::applied && ++scale_.clean_updates >= scaling_->growth_interval) {
      scale_ = {scale_.value * 2};
    }
    return outcome;
  }

 private:
  std::optional<LossScaling> scaling_;
  LossScale scale_;
};

}  // namespace lockstep::replica

#pragma once

#include "lockstep/numerics.hpp"
#include "lockstep/update.hpp"

namespace lockstep::replica {

/// Moves the scale on after an update. Returns `overflow` in place of `non_finite` if there is a
/// lower scale left to try. All ranks see the same outcomes, and so keep the same scale.
inline UpdateOutcome adapt(LossScale& scale, const LossScaling& scaling, UpdateOutcome outcome) {
  if (outcome == UpdateOutcome::non_finite && scale.value / 2 >= scaling.minimum) {
    scale = {scale.value / 2};
    return UpdateOutcome::overflow;
  }
  if (outcome == UpdateOutcome::applied && ++scale.clean_updates >= scaling.growth_interval) {
    scale = {scale.value * 2};
  }
  return outcome;
}

}  // namespace lockstep::replica

#pragma once

#include <cstdint>

#include "replica/backend/device.hpp"
#include "replica/optimizer/grouping.hpp"
#include "replica/state/snapshot_view.hpp"

/// What sets one optimizer apart from another: its state, and the constants of its kernel.
namespace lockstep::replica {

/// The arrays of state that the groups keep, by the names that checkpoints give them.
OptimizerArrays optimizer_arrays(const Grouping& grouping);

struct StepInputs {
  double lr = 0;
  double gradient_scale = 1;
  std::int64_t step = 1;  ///< Of this parameter, counted from 1.

  friend bool operator==(const StepInputs&, const StepInputs&) = default;
};

/// Not for a `CustomOptimizer`, which has no kernel.
OptimizerStep make_step(const Optimizer& optimizer, const StepInputs& inputs);

/// Writes what the gradient's noise is weighed by after `steps` steps: one over Adam's denominator,
/// once that has settled, and otherwise 1.
OptimizerStep make_preconditioner(const Optimizer& optimizer, std::int64_t steps);

/// Adam's denominator counts as settled from this step on.
inline constexpr std::int64_t steps_to_settle = 5;

}  // namespace lockstep::replica

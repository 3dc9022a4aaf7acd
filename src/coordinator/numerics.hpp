#pragma once

#include <optional>

#include "lockstep/coordinator.hpp"

namespace lockstep {

/// None unless the precision needs it. Throws `UsageError` for values that make no sense.
std::optional<LossScaling> loss_scaling_of(const CoordinatorOptions& options);

/// The precision, the loss scaling and the reduction as text, for a checkpoint.
Properties describe_numerics(const CoordinatorOptions& options);

}  // namespace lockstep

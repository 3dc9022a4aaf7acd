#pragma once

#include <string>

#include "lockstep/checkpoint.hpp"
#include "lockstep/coordinator.hpp"

/// How two checkpoints' fields differ, in words, or nothing if they do not. The words are only
/// shown, and never stored or compared.
namespace lockstep {

/// The section "model". A value that is very long, or is no UTF-8, is there as its hash.
Properties model_fields(const ModelChoice& model);

/// In what must stay as it is for a run to be the same experiment.
std::string experiment_change(const Checkpoint& before, const Checkpoint& now);

/// In what only the last bits depend on.
std::string platform_change(const Checkpoint& before, const Checkpoint& now);

}  // namespace lockstep

#pragma once

#include <string>

#include "lockstep/checkpoint.hpp"

/// How two checkpoints' fields differ, in words, or nothing if they do not. The words are only
/// shown, and never stored or compared.
namespace lockstep {

/// In what must stay as it is for a run to be the same experiment.
std::string experiment_change(const Checkpoint& before, const Checkpoint& now);

/// In what only the last bits depend on.
std::string platform_change(const Checkpoint& before, const Checkpoint& now);

}  // namespace lockstep

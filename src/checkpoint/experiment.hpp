#pragma once

#include <string>

#include "lockstep/coordinator.hpp"

/// What a checkpoint says about the run that it is from.
namespace lockstep {

/// The sections "options" and "platform".
Properties describe_options(const CoordinatorOptions& options);
Properties describe_platform(const CoordinatorOptions& options, const std::string& hardware,
                             int replicas);

/// Whether it is of the same sync strategy and compression.
bool has_strategy_of(const Checkpoint& checkpoint, const CoordinatorOptions& options);

/// How two checkpoints differ, in words, or nothing if they do not: in what must stay as it is for
/// a run to be the same experiment.
std::string experiment_change(const Checkpoint& before, const Checkpoint& now);

/// The same for what only the last bits depend on.
std::string platform_change(const Checkpoint& before, const Checkpoint& now);

}  // namespace lockstep

#pragma once

#include <span>
#include <string>

#include "lockstep/checkpoint.hpp"
#include "lockstep/coordinator.hpp"

/// How two checkpoints' fields differ, in words, or nothing if they do not. The words are only
/// shown, and never stored or compared.
namespace lockstep {

/// The section "model". A value that is very long, or is no UTF-8, is there as its hash.
Properties model_fields(const ModelChoice& model);

/// For the section "platform". An arithmetic without a name has none.
Properties arithmetic_fields(const Arithmetic& arithmetic);

/// In what must stay as it is for a run to be the same experiment. It passes over the fields
/// that are `ignored`, as `TrainerOptions::may_change` names them.
std::string experiment_change(const Checkpoint& before, const Checkpoint& now,
                              std::span<const std::string> ignored = {});

/// In what only the last bits depend on. Between portable arithmetics, the machine is not part of
/// that.
std::string platform_change(const Checkpoint& before, const Checkpoint& now);

/// Whether timings still hold: that takes the same platform, even where the bits do not.
bool same_platform(const Checkpoint& before, const Checkpoint& now);

/// How one machine computes.
struct Computation {
  Arithmetic arithmetic;
  Properties platform;
};

/// Why another machine would come to other bits than the coordinator's, or empty if it would not.
std::string arithmetic_difference(const Computation& coordinator, const Computation& other);

}  // namespace lockstep

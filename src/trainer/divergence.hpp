#pragma once

#include <cstdint>

#include "lockstep/coordinator.hpp"

/// These throw `Error`, with the update and what to try, for numbers that are not finite.
namespace lockstep {

void require_finite(std::int64_t update, const UpdateResult& result,
                    const CoordinatorOptions& options);

/// A finite gradient can still take a weight to infinity, and so can an exchange that is yet to be
/// applied. Such a checkpoint must not push out a good one.
void require_finite(std::int64_t update, const Checkpoint& checkpoint,
                    const CoordinatorOptions& options);

}  // namespace lockstep

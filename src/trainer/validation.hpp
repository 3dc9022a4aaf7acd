#pragma once

#include "lockstep/trainer.hpp"

namespace lockstep {

/// Runs `options.validation` through the replicas. Throws `UsageError` if it has no samples.
BatchResult validate_on(Coordinator& replicas, const TrainerOptions& options);

/// The monitored value, with the sign that makes lower better. Throws `UsageError` if the result
/// lacks it.
double score_of(const BatchResult& result, const Monitor& monitor);

}  // namespace lockstep

#pragma once

#include "lockstep/coordinator.hpp"
#include "replica/calls/protocol.hpp"

namespace lockstep {

/// Throws `UsageError`, with the reason, for values or combinations that make no sense.
rpc::SyncPlan sync_plan_of(const CoordinatorOptions& options);

/// Throws `UsageError` if the plan names a rule that the model lacks.
void require_rule(const rpc::SyncPlan& plan, const rpc::ModelOutline& outline);

/// For a checkpoint. It is empty for the default, and leaves out what only affects timing.
Properties describe_sync(const CoordinatorOptions& options);

template <class Strategy>
bool uses(const CoordinatorOptions& options) {
  return std::holds_alternative<Strategy>(options.sync);
}

}  // namespace lockstep

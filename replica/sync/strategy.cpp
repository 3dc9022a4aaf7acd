#include "replica/sync/strategy.hpp"

#include "replica/sync/solo_communicator.hpp"

namespace lockstep::replica {
namespace {

/// With nothing to exchange, one bucket takes the fewest kernel launches.
std::optional<Workspace> workspace_on(Communicator* solo, const Workspace& world) {
  if (solo == nullptr) return std::nullopt;
  return Workspace(world.device, *solo, world.layout.spec, world.flat_bytes());
}

/// Between shard groups the weights change outside of `ModelState::publish`, which a copy would
/// miss.
Encoding bound_encoding(const SyncSetup& setup, SyncStrategy::ShardGroup group) {
  const Precision precision = setup.precision;
  const bool rounded =
      group == SyncStrategy::ShardGroup::world && setup.model.takes_rounded_weights();
  if (rounded && precision == Precision::bf16) return Encoding::bf16;
  return rounded && precision == Precision::fp16 ? Encoding::fp16 : Encoding::fp32;
}

}  // namespace

SyncStrategy::SyncStrategy(const SyncSetup& setup, ShardGroup group)
    : world_(setup.world),
      reduction_(setup.reduction),
      solo_(group == ShardGroup::self
                ? std::make_unique<SoloCommunicator>(world_.device, world_.communicator)
                : nullptr),
      self_(workspace_on(solo_.get(), world_)),
      state_(shard_group(), setup.model.awaits_weights(), bound_encoding(setup, group)) {}

std::unique_ptr<Summation> SyncStrategy::make_summation() const {
  return replica::make_summation(reduction_, shard_group());
}

UpdateCounts SyncStrategy::save(const SnapshotView& snapshot, StateParts parts) {
  if (parts.model) state_.save(snapshot);
  return updates_;
}

void SyncStrategy::load(const SnapshotView& snapshot, StateParts parts) {
  if (parts.model) state_.load(snapshot);
}

UpdateCounts counted(UpdateCounts counts, UpdateOutcome outcome) {
  if (outcome != UpdateOutcome::batch_failed) ++counts.attempted;
  if (outcome == UpdateOutcome::applied) ++counts.applied;
  return counts;
}

}  // namespace lockstep::replica

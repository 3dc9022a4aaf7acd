#include "replica/sync/strategy.hpp"

#include "replica/sync/solo_communicator.hpp"

namespace lockstep::replica {
namespace {

/// With nothing to exchange, one bucket takes the fewest kernel launches.
std::optional<Workspace> workspace_on(Communicator* solo, const Workspace& world) {
  if (solo == nullptr) return std::nullopt;
  return Workspace(world.device, *solo, world.layout.spec, world.flat_bytes());
}

/// Between teams the weights change outside of `ModelState::publish`, which a copy would miss.
Encoding bound_encoding(const SyncSetup& setup, SyncStrategy::Team team) {
  const Precision precision = setup.options.precision;
  const bool rounded = team == SyncStrategy::Team::world && setup.model.takes_rounded_weights();
  if (rounded && precision == Precision::bf16) return Encoding::bf16;
  return rounded && precision == Precision::fp16 ? Encoding::fp16 : Encoding::fp32;
}

}  // namespace

SyncStrategy::SyncStrategy(const SyncSetup& setup, Team team)
    : world_(setup.world),
      reduction_(setup.options.rendezvous.reduction),
      solo_(team == Team::alone
                ? std::make_unique<SoloCommunicator>(world_.device, world_.communicator)
                : nullptr),
      alone_(workspace_on(solo_.get(), world_)),
      state_(this->team(), setup.model.awaits_weights(), bound_encoding(setup, team)) {}

std::unique_ptr<Summation> SyncStrategy::make_summation() const {
  return replica::make_summation(reduction_, team());
}

UpdateCounts SyncStrategy::save(const SnapshotView& snapshot, const rpc::SaveCheckpoint& request) {
  if (request.model) state_.save(snapshot);
  return updates_;
}

void SyncStrategy::load(const SnapshotView& snapshot, const rpc::LoadCheckpoint& request) {
  if (request.model) state_.load(snapshot);
  if (request.position) updates_ = request.position->updates;
}

UpdateCounts counted(UpdateCounts counts, UpdateOutcome outcome) {
  if (outcome != UpdateOutcome::batch_failed) ++counts.attempted;
  if (outcome == UpdateOutcome::applied) ++counts.applied;
  return counts;
}

}  // namespace lockstep::replica

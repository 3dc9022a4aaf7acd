#include "replica/sync/local_weights.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "futures/wire.hpp"

namespace lockstep::replica {
namespace {

/// Of several replicas' outcomes, the one that comes last here holds.
std::ptrdiff_t precedence(UpdateOutcome outcome) {
  using enum UpdateOutcome;
  constexpr std::array order{empty, applied, non_finite, batch_failed};
  return std::ranges::find(order, outcome) - order.begin();
}

}  // namespace

LocalWeightsStrategy::LocalWeightsStrategy(const SyncSetup& setup,
                                           std::vector<std::string> array_names)
    : SyncStrategy(setup, ShardGroup::self),
      mixer_(world_, setup.codec),
      array_names_(std::move(array_names)),
      decisions_(world_),
      buffers_(world_) {
  while (arrays_.size() < array_names_.size()) {
    arrays_.push_back(world_.device.allocate_array<float>(world_.layout.elements));
  }
}

Range LocalWeightsStrategy::batches_of(std::size_t count) const {
  return share_of(world_.communicator.rank(), world_.communicator.size(), count);
}

Decision LocalWeightsStrategy::agree(Decision own) {
  Decision common;
  for (const Bytes& message : decisions_.all_gather(futures::encode(own))) {
    const auto [outcome, norm, has_gradient] = futures::decode<Decision>(message);
    common.outcome = std::ranges::max(common.outcome, outcome, {}, precedence);
    if (std::isnan(norm) || norm > common.norm) common.norm = norm;
    common.has_gradient = common.has_gradient || has_gradient;
  }
  return common;
}

std::int64_t LocalWeightsStrategy::end_update(UpdateOutcome outcome) {
  updates_ = counted(updates_, outcome);
  if (outcome == UpdateOutcome::applied) {
    // In this order, since a gather would wait for an exchange that is meant to run on.
    buffers_.share(state());
    mix(updates_.applied);
  }
  return 0;
}

void LocalWeightsStrategy::show_mean() {
  if (!std::exchange(shows_mean_, true)) mixer_.average_exactly(weights());
}

void LocalWeightsStrategy::hide_mean() {
  if (std::exchange(shows_mean_, false)) mixer_.undo_exact_average(weights());
}

UpdateCounts LocalWeightsStrategy::save(const SnapshotView& snapshot, StateParts parts) {
  if (parts.sync) {
    for (std::size_t i = 0; i < arrays_.size(); ++i) copy(snapshot.sync_array(i), array(i));
  }
  return SyncStrategy::save(snapshot, parts);
}

void LocalWeightsStrategy::load(const SnapshotView& snapshot, StateParts parts) {
  SyncStrategy::load(snapshot, parts);
  if (parts.sync) {
    for (std::size_t i = 0; i < arrays_.size(); ++i) copy(array(i), snapshot.sync_array(i));
  } else if (parts.model) {
    for (const auto& each : arrays_) world_.device.zero(each.get(), world_.flat_bytes());
    start();
  }
}

}  // namespace lockstep::replica

#include "replica/sync/own_weights.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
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

OwnWeights::OwnWeights(const SyncSetup& setup, std::vector<std::string> array_names)
    : SyncStrategy(setup, Team::alone),
      mixer_(everyone_, Codec::of(setup.options.sync, everyone_.communicator.size())),
      array_names_(std::move(array_names)),
      verdicts_(everyone_),
      common_buffers_(everyone_.communicator.allocate_replicated(everyone_.layout.buffer_bytes)) {
  while (arrays_.size() < array_names_.size()) {
    arrays_.push_back(everyone_.device.allocate(everyone_.flat_bytes()));
  }
}

Range OwnWeights::batches_of(std::size_t count) const {
  return rpc::share_of(everyone_.communicator.rank(), everyone_.communicator.size(), count);
}

Verdict OwnWeights::agree(Verdict own) {
  Verdict common;
  for (const Bytes& message : verdicts_.all_gather(futures::encode(own))) {
    const auto [outcome, norm] = futures::decode<Verdict>(message);
    common.outcome = std::ranges::max(common.outcome, outcome, {}, precedence);
    if (std::isnan(norm) || norm > common.norm) common.norm = norm;
  }
  return common;
}

std::int64_t OwnWeights::end_update(UpdateOutcome outcome) {
  updates_ = counted(updates_, outcome);
  if (outcome == UpdateOutcome::applied) {
    // In this order, since a gather would wait for an exchange that is meant to run on.
    share_buffers();
    mix(updates_.applied);
  }
  return 0;
}

/// Rank 0 has had the update's first batch. No fence is needed, since `agree` comes in between.
void OwnWeights::share_buffers() {
  const std::size_t bytes = everyone_.layout.buffer_bytes;
  if (bytes == 0) return;
  if (everyone_.communicator.rank() == 0) {
    everyone_.device.copy(common_buffers_, state().buffers(), bytes);
  }
  everyone_.communicator.all_gather(std::array{Contribution{0, common_buffers_, bytes}});
  everyone_.device.copy(state().buffers(), common_buffers_, bytes);
}

void OwnWeights::show_mean() {
  if (!std::exchange(shows_mean_, true)) mixer_.average_exactly(weights());
}

void OwnWeights::hide_mean() {
  if (std::exchange(shows_mean_, false)) mixer_.undo_exact_average(weights());
}

UpdateCounts OwnWeights::save(const Snapshot& snapshot, const rpc::SaveCheckpoint& request) {
  if (request.model && request.optimizer) {
    for (std::size_t i = 0; i < arrays_.size(); ++i) copy(snapshot.sync_array(i), array(i));
  }
  return SyncStrategy::save(snapshot, request);
}

void OwnWeights::load(const Snapshot& snapshot, const rpc::LoadCheckpoint& request) {
  SyncStrategy::load(snapshot, request);
  if (request.sync) {
    for (std::size_t i = 0; i < arrays_.size(); ++i) copy(array(i), snapshot.sync_array(i));
  } else if (request.model) {
    for (const DeviceMemory& each : arrays_)
      everyone_.device.zero(each.get(), everyone_.flat_bytes());
    start();
  }
}

}  // namespace lockstep::replica

#include "replica/sync/weight_server.hpp"

#include <algorithm>

#include "replica/backend/cpu/kernels.hpp"
#include "replica/sync/strategy.hpp"

namespace lockstep::replica {

WeightServer::WeightServer(const ProcessGroup& group, const Layout& layout,
                           std::int64_t max_staleness)
    : group_(group),
      layout_(layout),
      max_staleness_(max_staleness),
      control_(*as<Control>(group.shared->allocate(sizeof(Control)))),
      open_(as<OpenPull>(group.shared->allocate(group.size * sizeof(OpenPull))), group.size),
      model_{as<float>(group.shared->allocate(layout.elements * sizeof(float))),
             group.shared->allocate(layout.buffer_bytes)} {}

WeightServer WeightServer::acting_for(const ProcessGroup& group) const {
  WeightServer other = *this;
  other.group_ = group;
  return other;
}

UpdateCounts WeightServer::pull(HostModel into) {
  const Lock held = lock_without([this] { return blocks_pull(); });
  const UpdateCounts updates{control_.updates.attempted + std::ssize(open_ranks()),
                             control_.updates.applied};
  open_[group_.rank] = {++control_.pulls, updates.applied};
  copy(into, model_);
  return updates;
}

WeightServer::PushResult WeightServer::push(const float* before, HostModel after) {
  const Lock held = lock_without([this] { return blocks_push(); });
  // In this order, a push with none in between leaves exactly `after`.
  cpu::blend(
      {{{model_.weights}, {before, -1}, {after.weights}}, {model_.weights}, layout_.elements});
  std::copy_n(after.buffers, layout_.buffer_bytes, model_.buffers);
  const std::int64_t staleness = control_.updates.applied - open_[group_.rank].version;
  return {close(UpdateOutcome::applied), staleness};
}

UpdateCounts WeightServer::withdraw(UpdateOutcome outcome) {
  const Lock held = lock();
  return close(outcome);
}

UpdateCounts WeightServer::read(HostModel into) {
  const Lock held = lock();
  copy(into, model_);
  return control_.updates;
}

void WeightServer::write(HostModel from) {
  const Lock held = lock();
  copy(model_, from);
}

void WeightServer::set_updates(UpdateCounts updates) {
  const Lock held = lock();
  control_.updates = updates;
}

WeightServer::Lock WeightServer::lock() {
  control_.unlocks.wait(group_, std::chrono::steady_clock::now(), [this] {
    int holder = 0;
    const bool taken = control_.holder.compare_exchange_strong(holder, group_.rank + 1);
    return taken ? std::nullopt : std::optional(holder - 1);
  });
  return {&control_, [](Control* control) {
            control->holder = 0;
            control->unlocks.advance();
          }};
}

WeightServer::Lock WeightServer::lock_without(const SharedCounter::Laggard& laggard) {
  Lock kept{nullptr, nullptr};
  control_.closed_updates.wait(group_, std::chrono::steady_clock::now(), [&] {
    Lock held = lock();
    const std::optional<int> rank = laggard();
    if (!rank) kept = std::move(held);
    return rank;
  });
  return kept;
}

/// In the order of their pulls.
std::vector<int> WeightServer::open_ranks() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < group_.size; ++rank) {
    if (open_[rank].pull > 0) ranks.push_back(rank);
  }
  std::ranges::sort(ranks, {}, [this](int rank) { return open_[rank].pull; });
  return ranks;
}

std::optional<int> WeightServer::blocks_pull() const {
  const std::vector<int> open = open_ranks();
  return std::ssize(open) > max_staleness_ ? std::optional(open.front()) : std::nullopt;
}

/// A push costs the younger updates nothing, since it was ahead of them anyway.
std::optional<int> WeightServer::blocks_push() const {
  const std::vector<int> open = open_ranks();
  for (std::int64_t ahead = 0; open[ahead] != group_.rank; ++ahead) {
    const std::int64_t so_far = control_.updates.applied - open_[open[ahead]].version;
    if (so_far + ahead + 1 > max_staleness_) return open.front();
  }
  return std::nullopt;
}

UpdateCounts WeightServer::close(UpdateOutcome outcome) {
  open_[group_.rank] = {};
  control_.updates = counted(control_.updates, outcome);
  control_.closed_updates.advance();
  return control_.updates;
}

void WeightServer::copy(HostModel to, HostModel from) const {
  std::copy_n(from.weights, layout_.elements, to.weights);
  std::copy_n(from.buffers, layout_.buffer_bytes, to.buffers);
}

}  // namespace lockstep::replica

#include <deque>
#include <utility>

#include "replica/sync/remote_weights.hpp"
#include "replica/sync/strategy.hpp"

namespace lockstep::replica {
namespace {

/// The weights on the device are a working copy, which each update and each `show_mean` renews. The
/// coordinator lets the pushes end before it shows, saves or loads the shared ones.
class AsynchronousStrategy final : public SyncStrategy {
 public:
  AsynchronousStrategy(const Asynchronous& options, const SyncSetup& setup)
      : SyncStrategy(setup, ShardGroup::self),
        bytes_(world_.flat_bytes() + world_.layout.buffer_bytes),
        pulled_(world_.device.allocate_pinned(bytes_)),
        staged_(world_.device.allocate_pinned(bytes_)) {
    const ProcessGroup& group = world_.communicator.group();
    if (!group.machine().contains(0)) {
      remote_ = remote_weights(group, world_.layout);
      return;
    }
    server_.emplace(group, world_.layout, options.max_staleness);
    for (int client = group.machine().end; is_first() && client < group.size; ++client) {
      proxies_.emplace_back(*server_, group, world_.layout, client);
    }
  }

  [[nodiscard]] LocalState local_state() const override { return {.optimizer = true}; }
  [[nodiscard]] std::size_t traffic() const override { return traffic_; }

  void begin_update() override {
    world_.communicator.wait();
    updates_ = shared().pull(view_of(pulled_));
    upload(pulled_);
    shows_mean_ = false;
    traffic_ += bytes_;
  }

  std::int64_t end_update(UpdateOutcome outcome) override {
    if (outcome != UpdateOutcome::applied) {
      updates_ = shared().withdraw(outcome);
      return 0;
    }
    download(staged_);
    const auto [updates, staleness] = shared().push(view_of(pulled_).weights, view_of(staged_));
    updates_ = updates;
    traffic_ += bytes_;
    return staleness;
  }

  void abandon_update() override { shared().withdraw(UpdateOutcome::batch_failed); }

  void show_mean() override {
    world_.communicator.wait();
    shared().read(view_of(staged_));
    upload(staged_);
    shows_mean_ = true;
  }

  void hide_mean() override {
    if (std::exchange(shows_mean_, false)) upload(pulled_);
  }

  UpdateCounts save(const SnapshotView& snapshot, StateParts /*parts*/) override {
    return shared().read({snapshot.weights(), snapshot.buffers()});
  }

  void load(const SnapshotView& snapshot, StateParts parts) override {
    if (parts.model && is_first()) server_->write({snapshot.weights(), snapshot.buffers()});
  }

  void set_updates(UpdateCounts updates) override {
    if (is_first()) server_->set_updates(updates);
  }

 private:
  SharedWeights& shared() { return server_ ? *server_ : *remote_; }
  [[nodiscard]] bool is_first() const { return world_.communicator.rank() == 0; }

  [[nodiscard]] HostModel view_of(const DeviceMemory& pinned) const {
    return {as<float>(pinned.get()), pinned.get() + world_.flat_bytes()};
  }

  void upload(const DeviceMemory& pinned) {
    const auto [weights, buffers] = view_of(pinned);
    world_.device.copy(state().weights(), weights, world_.flat_bytes());
    world_.device.copy(state().buffers(), buffers, world_.layout.buffer_bytes);
  }

  void download(const DeviceMemory& pinned) {
    const auto [weights, buffers] = view_of(pinned);
    world_.device.copy(weights, state().weights(), world_.flat_bytes());
    world_.device.copy(buffers, state().buffers(), world_.layout.buffer_bytes);
    world_.communicator.wait();
  }

  std::size_t bytes_;
  DeviceMemory pulled_;  ///< What the open update began with.
  DeviceMemory staged_;  ///< For all other copies between the server and the device.
  bool shows_mean_ = false;
  std::size_t traffic_ = 0;
  std::optional<WeightServer> server_;  ///< On the first machine.
  std::deque<WeightProxy> proxies_;
  std::unique_ptr<SharedWeights> remote_;  ///< On the others.
};

}  // namespace

std::unique_ptr<SyncStrategy> make_strategy(const Asynchronous& options, const SyncSetup& setup) {
  return std::make_unique<AsynchronousStrategy>(options, setup);
}

}  // namespace lockstep::replica

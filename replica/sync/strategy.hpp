#pragma once

#include <memory>

#include "replica/calls/protocol.hpp"
#include "replica/gradient/summation.hpp"
#include "replica/state/model_state.hpp"
#include "replica/state/snapshot_view.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// What a strategy is made from. Only `world` need outlive it.
struct SyncSetup {
  const Workspace& world;
  const rpc::Join& options;
  const Extensions& extensions;
  const Model& model;
};

/// What becomes of an update, going by a gradient.
struct Decision {
  UpdateOutcome outcome = UpdateOutcome::empty;
  double norm = 0;
};

/// Decides where the state lives, and how the replicas keep together.
///
/// A *team* adds up its gradients and takes one step, with the optimizer's state sharded among it.
/// It is either all the replicas or each by itself, and the code that makes an update is the same
/// for both. A strategy adds what happens between teams.
class SyncStrategy {
 public:
  enum class Team : std::uint8_t { world, alone };

  SyncStrategy(const SyncSetup& setup, Team team);
  virtual ~SyncStrategy() = default;

  [[nodiscard]] const Workspace& team() const { return alone_ ? *alone_ : world_; }
  [[nodiscard]] ModelState& state() { return state_; }
  [[nodiscard]] UpdateCounts updates() const { return updates_; }

  [[nodiscard]] virtual LocalState local_state() const { return {}; }
  [[nodiscard]] virtual std::unique_ptr<Summation> make_summation() const;

  /// How many bytes this replica has exchanged so far.
  [[nodiscard]] virtual std::size_t traffic() const { return world_.communicator.traffic(); }

  // An update, in the order of the calls.

  /// For `rpc::BeginUpdate`.
  virtual void begin_update() {}

  /// Which of a step's `count` batches are this team's.
  [[nodiscard]] virtual Range batches_of(std::size_t count) const { return {0, count}; }

  /// From the team's verdict, the one that holds.
  [[nodiscard]] virtual Decision agree(Decision own) { return own; }

  /// After the team's step, if it took one. It counts the update, and returns its staleness.
  virtual std::int64_t end_update(UpdateOutcome outcome) = 0;

  /// In place of the last two.
  virtual void abandon_update() {}

  // Between updates, or between the steps of one.

  /// Binds the model to the mean of the replicas' weights, until `hide_mean`.
  virtual void show_mean() {}
  /// It waits for no other rank, and may come at any time.
  virtual void hide_mean() {}

  /// All state but the optimizer's. The counts are those of the updates that have ended.
  virtual UpdateCounts save(const SnapshotView& snapshot, const rpc::SaveCheckpoint& request);
  virtual void load(const SnapshotView& snapshot, const rpc::LoadCheckpoint& request);

 protected:
  const Workspace& world_;
  UpdateCounts updates_;

 private:
  Reduction reduction_;
  std::unique_ptr<Communicator> solo_;
  std::optional<Workspace> alone_;
  ModelState state_;
};

/// `counts`, after one more update.
UpdateCounts counted(UpdateCounts counts, UpdateOutcome outcome);

/// A file each.
std::unique_ptr<SyncStrategy> make_strategy(const AllReduce& options, const SyncSetup& setup);
std::unique_ptr<SyncStrategy> make_strategy(const LocalSgd& options, const SyncSetup& setup);
std::unique_ptr<SyncStrategy> make_strategy(const Gossip& options, const SyncSetup& setup);
std::unique_ptr<SyncStrategy> make_strategy(const Asynchronous& options, const SyncSetup& setup);
std::unique_ptr<SyncStrategy> make_strategy(const CustomSync& options, const SyncSetup& setup);

}  // namespace lockstep::replica

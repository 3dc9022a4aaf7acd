#pragma once

#include <memory>

#include "lockstep/update.hpp"
#include "replica/gradient/gradient_reducer.hpp"
#include "replica/state/model_state.hpp"
#include "replica/sync/compressors/compressor.hpp"

namespace lockstep::replica {

/// What a strategy is made from. Only `world`, which spans all replicas, need outlive it.
struct SyncSetup {
  const Workspace& world;
  Reduction reduction;
  Precision precision;
  Codec codec;
  const Extensions& extensions;
  const Model& model;
};

/// What becomes of an update, going by a gradient with this norm.
struct Decision {
  UpdateOutcome outcome = UpdateOutcome::empty;
  double norm = 0;
  bool has_gradient = false;  ///< Whether any batch used any parameter.
};

/// The replica's half of a sync strategy. It decides where the state lives, and how the replicas
/// keep together. `SyncDriver` is the coordinator's half.
///
/// The replicas of a *shard group* add up their gradients and take one step, with the optimizer's
/// state sharded among them. The group is either all the replicas or each by itself, and the code
/// that makes an update is the same for both. A strategy adds what happens between the groups.
class SyncStrategy {
 public:
  enum class ShardGroup : std::uint8_t { world, self };

  SyncStrategy(const SyncSetup& setup, ShardGroup group);
  virtual ~SyncStrategy() = default;

  [[nodiscard]] const Workspace& shard_group() const { return self_ ? *self_ : world_; }
  [[nodiscard]] ModelState& state() { return state_; }
  [[nodiscard]] UpdateCounts updates() const { return updates_; }

  [[nodiscard]] virtual LocalState local_state() const { return {}; }
  [[nodiscard]] virtual std::unique_ptr<Summation> make_summation() const;

  /// How many bytes this replica has exchanged so far.
  [[nodiscard]] virtual std::size_t traffic() const { return world_.communicator.traffic(); }

  // An update, in the order of the calls.

  /// Called only if the strategy's `Dispatcher` asks for it.
  virtual void begin_update() {}

  /// Which of a step's `count` batches are this shard group's.
  [[nodiscard]] virtual Range batches_of(std::size_t count) const { return {0, count}; }

  /// May put a gradient that the shard groups have made together in place of this one's. It need
  /// have only the parameters that have a learning rate.
  virtual void combine(PendingGradient& /*gradient*/, const std::vector<bool>& /*has_rate*/,
                       double /*loss_scale*/) {}

  /// From the shard group's decision, the one that holds.
  [[nodiscard]] virtual Decision agree(Decision own) { return own; }

  /// After the optimizer's step, if there was one. It counts the update, and returns its staleness.
  virtual std::int64_t end_update(UpdateOutcome outcome) = 0;

  /// In place of the last two.
  virtual void abandon_update() {}

  // Between updates, or between the steps of one.

  /// Binds the model to the mean of the replicas' weights, until `hide_mean`.
  virtual void show_mean() {}
  /// It waits for no other rank, and may come at any time.
  virtual void hide_mean() {}

  /// All state but the optimizer's. The counts are those of the updates that have ended.
  virtual UpdateCounts save(const SnapshotView& snapshot, StateParts parts);
  virtual void load(const SnapshotView& snapshot, StateParts parts);
  virtual void set_updates(UpdateCounts updates) { updates_ = updates; }

 protected:
  const Workspace& world_;
  UpdateCounts updates_;

 private:
  Reduction reduction_;
  std::unique_ptr<Communicator> solo_;
  std::optional<Workspace> self_;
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
/// In place of `AllReduce`'s.
std::unique_ptr<SyncStrategy> error_feedback(std::unique_ptr<Compressor> compressor,
                                             const SyncSetup& setup);

}  // namespace lockstep::replica

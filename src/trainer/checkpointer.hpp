#pragma once

#include <chrono>
#include <memory>

#include "src/checkpoint/checkpoint_store.hpp"
#include "src/checkpoint/snapshot.hpp"
#include "src/trainer/run.hpp"

namespace lockstep {

/// Keeps the snapshot that a run goes back to when it loses a replica, and writes snapshots to disk
/// as checkpoints. No update may be in flight while it takes one.
class Checkpointer {
 public:
  explicit Checkpointer(Run& run);

  /// Sets the first snapshot. If that comes from a checkpoint it returns true, and the replicas
  /// have yet to load it. Throws `UsageError` if the checkpoint is of another experiment.
  [[nodiscard]] bool start();

  /// Gives the snapshot to the replicas, or to new ones in their place.
  void load_replicas();
  void restart_replicas();

  [[nodiscard]] std::int64_t snapshot_update() const { return snapshot_state_.update; }
  [[nodiscard]] bool snapshot_is_due() const {
    return Clock::now() - taken_ >= run_.options.snapshot_interval;
  }

  /// The old snapshot stands until the new one is whole.
  void take_snapshot();
  /// Takes the trainer's state back to the snapshot.
  void rewind();

  /// Takes a snapshot, and begins to write it.
  void save();
  /// Returns once the snapshot that there is, if it has anything new, is on disk.
  void flush_snapshot();

  CheckpointStore& store() { return store_; }

 private:
  using Clock = std::chrono::steady_clock;

  void warm_start(const WarmStart& from);
  void resume_from(CheckpointStore::Newest saved, const Checkpoint& fresh);
  void snapshot_in_memory();
  void write_snapshot();

  Run& run_;
  CheckpointStore store_;
  Snapshot snapshot_{store_.scratch()};
  TrainerState snapshot_state_;
  Clock::time_point taken_;
};

}  // namespace lockstep

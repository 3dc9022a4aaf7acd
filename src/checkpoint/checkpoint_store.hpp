#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/callback.hpp"
#include "lockstep/checkpoint.hpp"

namespace lockstep {

/// A run's `checkpoints/` directory. It writes one checkpoint at a time, in the background.
class CheckpointStore {
 public:
  /// Both are called once a checkpoint is on disk.
  struct Listeners {
    std::function<void(const CheckpointReport&)> in_background;
    std::function<void(const CheckpointReport&)> in_poll_or_wait;
  };

  struct Newest {
    std::filesystem::path path;
    Checkpoint checkpoint;
    std::vector<std::string> damage;  ///< What is wrong with each later one.
  };

  CheckpointStore(std::filesystem::path run, int keep_last, Listeners listeners);

  [[nodiscard]] std::filesystem::path path_of(std::int64_t update) const;
  /// For a snapshot, which is no checkpoint of the run. `tidy_up` removes it.
  [[nodiscard]] std::filesystem::path scratch() const;

  /// The checkpoints of a run, oldest first.
  static std::vector<std::filesystem::path> list(const std::filesystem::path& run);

  /// The newest that is whole, or none if there is no checkpoint. Throws `DamagedCheckpoint` if all
  /// are damaged.
  [[nodiscard]] std::optional<Newest> read_newest() const;

  /// Removes what a crash left half written, and renames the checkpoints after `last_good`, if any,
  /// to end in ".damaged".
  void tidy_up(const std::filesystem::path& last_good) const;

  /// Waits for the write before, and starts this one. Older checkpoints then go, but for the newest
  /// and those of the updates in `kept`. One that a user has renamed, linked or added to stays.
  void save(std::shared_ptr<const Checkpoint> checkpoint, std::int64_t update,
            std::vector<std::int64_t> kept);

  /// Throws if a write has failed. `poll` returns at once, and `wait` once all is on disk.
  void poll();
  void wait();

 private:
  void prune(const std::vector<std::int64_t>& kept) const;

  std::filesystem::path run_;
  std::size_t keep_last_;
  Listeners listeners_;
  std::future<CheckpointReport> writing_;  ///< Last, since its destructor waits for the thread.
};

}  // namespace lockstep

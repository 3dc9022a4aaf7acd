#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "lockstep/callback.hpp"
#include "lockstep/coordinator.hpp"
#include "lockstep/data.hpp"
#include "lockstep/scaling.hpp"
#include "lockstep/schedule.hpp"

namespace lockstep {

/// One pass over an update's batches, and the optimizer step that follows it.
struct Step {
  std::string objective{};            ///< Which of the model's losses, or empty for its main one.
  std::vector<std::string> groups{};  ///< Which groups it steps, or all if empty.
  std::int64_t every = 1;             ///< It is part of every so many updates.
};

/// What a validation is judged by: for patience, the best checkpoints and plateaus.
struct Monitor {
  std::string metric{};  ///< Empty for the mean loss.
  bool maximize = false;
  double min_delta = 0;  ///< Only a gain above this renews patience.
};

/// Where a new run gets its weights. Its updates, data and schedules start from the beginning.
struct WarmStart {
  std::filesystem::path checkpoint{};
  bool with_optimizer = false;
};

/// What becomes of a batch that runs out of memory a second time.
enum class OnOutOfMemory : std::uint8_t {
  stop,
  skip,  ///< It and its samples are left out, so the run is not bitwise reproducible.
};

struct TrainerOptions {
  /// Gets `checkpoints/` and `metrics.jsonl`. If it has a checkpoint already, the run resumes.
  std::filesystem::path directory{};
  /// Over all replicas together. An epoch's last update takes what is left.
  int batches_per_update = 8;
  BatchScaling scaling{};
  /// An update runs these in their order, each on all of its batches and on the weights that the
  /// step before has left. The first must be part of every update.
  std::vector<Step> steps = std::vector<Step>(1);

  Schedule schedule = schedule::constant();
  /// In its place, for these groups. Each counts the updates in which its group was stepped.
  std::map<std::string, Schedule> group_schedules{};

  /// The run ends at the first of these limits that it meets. 0 is no limit.
  std::int64_t max_updates = 0;
  std::int64_t max_epochs = 0;
  int patience = 0;  ///< Validations in a row without a gain.

  /// Its epoch 1 is the validation set. It must outlive the trainer.
  DataSource* validation = nullptr;
  Monitor monitor{};
  Weights validated_weights = Weights::current;
  bool validate_first = false;  ///< Whether to validate before update 1 too.

  /// The run validates and saves at its end, and at these intervals unless they are 0.
  std::int64_t valid_interval_updates = 0;
  std::int64_t valid_interval_epochs = 1;
  std::int64_t save_interval_updates = 0;
  std::int64_t save_interval_epochs = 1;
  int keep_last = 3;  ///< How many of the newest checkpoints stay, or 0 for all.
  int keep_best = 0;  ///< So many of the best validations are saved, and stay too.

  /// It is not read if the run resumes.
  std::optional<WarmStart> warm_start{};

  /// When a replica is lost, the run restarts them all from its latest snapshot.
  std::chrono::duration<double> snapshot_interval = std::chrono::seconds(30);
  /// It gives up after so many restarts in a row. The count goes back to zero once there is a
  /// snapshot past the update that failed.
  int max_restarts = 5;
  OnOutOfMemory on_out_of_memory = OnOutOfMemory::stop;

  /// Whatever else defines the experiment. Checkpoints record it, and resuming with other values,
  /// or with other optimizer options, is refused.
  Properties settings{};
  /// They must outlive the trainer.
  std::vector<Callback*> callbacks{};
  /// Whether the snapshot lies in `directory`, and not in memory. That saves a copy of the weights
  /// and of the optimizer's state, but the run waits while a snapshot or a checkpoint is written.
  bool snapshots_on_disk = false;
  /// The fields of the experiment that a run may resume with other values of, such as
  /// "optimizer.lr". A `*` at the end stands for any text. Later checkpoints record the change in
  /// their section "changes", and the one that it was made at is kept for a `Verifier`.
  std::vector<std::string> may_change{};
  /// Validations up to the end of so many epochs use up no `patience`.
  std::int64_t patience_after_epochs = 0;
};

/// The whole training loop. Under the default strategy, a run that loses replicas, or is stopped
/// and started again on any number of them, ends in the same bits as an undisturbed one. One thread
/// may use it.
class Trainer {
 public:
  using Value = std::variant<std::int64_t, double, std::string>;
  using Fields = std::vector<std::pair<std::string, Value>>;

  /// Throws `UsageError` for bad options, or if another trainer is using the directory. `replicas`
  /// and `data` must outlive the trainer.
  Trainer(Coordinator& replicas, DataSource& data, TrainerOptions options);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer();

  /// Those of the run in `directory`, oldest first. If there is any, the run would resume.
  static std::vector<std::filesystem::path> checkpoints_in(const std::filesystem::path& directory);

  /// Appends an event of your own to `metrics.jsonl`.
  void log(std::string_view event, const Fields& fields);

  /// Moves a schedule that is stepped by hand on: that of `group`, or else the main one. Call it
  /// from a callback. Throws `UsageError` if there is no such schedule.
  void step_schedule(const std::string& group = {});

  /// Call it once. It trains to the end, and returns once the last checkpoint is on disk. Throws
  /// `UsageError` if the directory holds another experiment or no whole checkpoint among damaged
  /// ones, or if the model leaves `sample_size` at 0. Throws `Error` if a save fails, an update is
  /// `non_finite` or has no gradient, memory runs out or the restarts do. `ReplicaLost` comes out
  /// only before the first snapshot, when nothing has been done yet.
  TrainingResult run();

 private:
  friend class Verifier;

  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep

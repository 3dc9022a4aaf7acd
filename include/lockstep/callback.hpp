#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/coordinator.hpp"

namespace lockstep {

class Trainer;

struct ResumeReport {
  std::filesystem::path checkpoint{};
  std::int64_t update = 0;
  /// How the release or the model's `Arithmetic` differs from the checkpoint's. Unless both
  /// arithmetics are portable, it also covers the compiler, the hardware, the thread count and the
  /// numerical libraries' environment variables. If it is not empty, the run goes on but may not
  /// end in the bits of an unbroken one.
  std::string platform_change{};
  /// What is wrong with each later checkpoint. Those now have names that end in ".damaged".
  std::vector<std::string> damage{};
  /// What has changed of `TrainerOptions::may_change`, in words, or empty if nothing has.
  std::string experiment_change{};
};

/// One `Step` of an update.
struct StepReport {
  std::int64_t update = 0;
  std::int64_t epoch = 0;
  std::string objective{};
  BatchResult batches{};  ///< Its metrics include those of `Extensions::before_step`.
  double lr = 0;
  double grad_norm = 0;
  bool overflow = false;  ///< Whether it was skipped, to go on with a lower loss scale.
  double loss_scale = 1;
  std::int64_t exchanged_bytes = 0;  ///< This and the next as in `UpdateResult`.
  std::int64_t staleness = 0;
};

/// How an update has fared against the recipe's: see `BatchScaling`.
struct ScalingReport {
  std::int64_t batches = 0;
  double gain = 1;         ///< As estimated before this update.
  double noise_scale = 0;  ///< In samples. This and the next count this update too.
  double progress = 0;     ///< In the recipe's updates.
  double sync_seconds = 0;
};

/// The fields of `StepReport` are those of the update's first step.
struct UpdateReport : StepReport {
  /// Of wall time, with the wait for data and without validation or saving. Where updates overlap,
  /// it counts from the report before.
  double seconds = 0;
  double fraction_done = 0;                ///< Toward the nearer of `max_updates` and `max_epochs`.
  std::optional<ScalingReport> scaling{};  ///< If the coordinator measures the noise.
};

/// A choice under `BatchScaling::max_batches`, which may be to change nothing.
struct BatchChoiceReport {
  std::int64_t update = 0;  ///< The first that it holds for.
  int batches = 0;
  double predicted_seconds = 0;  ///< For an update.
  double predicted_speedup = 1;  ///< In progress a second, over the count before.
};

struct ValidationReport {
  std::int64_t update = 0;
  BatchResult batches{};
  bool best = false;  ///< Whether the monitored value is the best so far.
};

struct CheckpointReport {
  std::int64_t update = 0;
  std::filesystem::path path{};
};

struct RecoveryReport {
  int rank = 0;
  std::string cause{};
  std::int64_t update = 0;       ///< The one that was under way, or next.
  std::int64_t from_update = 0;  ///< The run goes back to where this one ended.
};

struct OutOfMemoryReport {
  int rank = 0;
  std::string cause{};
  std::int64_t update = 0;
  bool skipped = false;  ///< Whether the batch is dropped, or else tried once more.
};

enum class StopReason : std::uint8_t { max_updates, max_epochs, patience, callback };

struct TrainingResult {
  StopReason reason = StopReason::callback;
  std::int64_t updates = 0;
  std::int64_t skipped_batches = 0;                       ///< For lack of memory, in the whole run.
  std::vector<std::filesystem::path> best_checkpoints{};  ///< Of `keep_best`, the best first.
};

/// Watches a run, on the thread that called `Trainer::run`. Callbacks are called in their order.
/// One may use the coordinator from `on_training_start` to `on_finish`, except in `on_saved`,
/// `on_recovery` and `on_out_of_memory`. An exception ends the run, unless it is a `ReplicaLost`.
/// After a recovery a callback sees the replayed updates again. Under `Asynchronous`, later updates
/// may be under way during `on_step` and `on_update`.
class Callback {
 public:
  virtual ~Callback() = default;

  /// Before the data or a checkpoint is read. Both last until `on_shut_down`.
  virtual void on_start_up(Trainer& /*trainer*/, Coordinator& /*replicas*/) {}
  /// A checkpoint has been read, and `restore` has had its state.
  virtual void on_resume(const ResumeReport& /*report*/) {}
  /// At the start, and after a recovery or a resize.
  virtual void on_replicas_started(const std::vector<ReplicaInfo>& /*replicas*/) {}
  /// The replicas hold the weights that this process starts from. A recovery that goes back to
  /// them repeats this.
  virtual void on_training_start() {}

  /// Not again for an epoch that a run resumes in the middle of.
  virtual void on_epoch_start(std::int64_t /*epoch*/) {}
  /// Once the update is over, for each of its steps, and then for all of it.
  virtual void on_step(const StepReport& /*report*/) {}
  virtual void on_update(const UpdateReport& /*report*/) {}
  virtual void on_batch_choice(const BatchChoiceReport& /*report*/) {}
  virtual void on_validation_start(std::int64_t /*update*/) {}
  /// The set has been evaluated. A metric that is added here, such as BLEU, can be monitored.
  virtual void on_validation_metrics(std::int64_t /*update*/, Metrics& /*metrics*/) {}
  virtual void on_validation(const ValidationReport& /*report*/) {}
  /// After the epoch's validation, and before its checkpoint.
  virtual void on_epoch_end(std::int64_t /*epoch*/) {}

  /// Before the state is taken for a checkpoint, and once that is on disk.
  virtual void on_save(std::int64_t /*update*/) {}
  virtual void on_saved(const CheckpointReport& /*report*/) {}

  virtual void on_recovery(const RecoveryReport& /*report*/) {}
  virtual void on_out_of_memory(const OutOfMemoryReport& /*report*/) {}

  /// Once the last checkpoint is on disk. To fetch the weights here is safe from a lost replica.
  virtual void on_finish(const TrainingResult& /*result*/) {}
  /// Last, in reverse order, and after an error too: for each callback that has started up.
  virtual void on_shut_down() {}

  /// Asked before each update. The run then saves and returns. After a recovery it first
  /// replays the updates that were lost.
  [[nodiscard]] virtual bool wants_to_stop() { return false; }

  /// UTF-8 text that goes into each snapshot and checkpoint. `restore` gets it back when the run
  /// resumes or recovers.
  [[nodiscard]] virtual Properties state() const { return {}; }
  virtual void restore(const Properties& /*state*/) {}

  /// For its state and its time in the profile. It is the name of the class, unless overridden. A
  /// checkpoint with state under a name that no callback has is refused.
  [[nodiscard]] virtual std::string name() const;
};

}  // namespace lockstep

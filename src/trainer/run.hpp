#pragma once

#include <optional>

#include "src/reporting/reporter.hpp"
#include "src/scaling/batch_size_policy.hpp"
#include "src/scaling/scaled_progress.hpp"
#include "src/trainer/scheduler.hpp"
#include "src/trainer/trainer_state.hpp"

namespace lockstep {

/// What the parts of a `Trainer` share: the run's inputs, and the trainer's state.
struct Run {
  /// Throws `UsageError` for bad options. The first two must outlive it.
  Run(Coordinator& coordinator, DataSource& source, TrainerOptions chosen);

  /// The sections that define the experiment, and those of all the state below.
  void save(Checkpoint& checkpoint) const;
  /// It leaves `state` to the `Checkpointer`, which keeps more of that than a checkpoint does.
  void load(const Checkpoint& checkpoint);

  /// The epoch that the schedules and `max_epochs` take the run to be in, if its data is at `next`.
  [[nodiscard]] std::int64_t epoch(DataPosition next) const {
    return scaled_progress ? scaled_progress->epoch() : next.epoch;
  }

  /// Which of `max_updates` and `max_epochs` the run has met after `update`, if any.
  [[nodiscard]] std::optional<StopReason> limit_at(std::int64_t update, DataPosition next) const;
  [[nodiscard]] bool is_out_of_patience(const TrainerState& at) const {
    return options.patience > 0 && at.validations_without_gain >= options.patience;
  }
  /// How near it is to its limits, from 0 to 1.
  [[nodiscard]] double fraction_done(std::int64_t update, DataPosition next);

  Coordinator& replicas;
  DataSource& data;
  const TrainerOptions options;
  const bool overlaps_updates;  ///< As in `SyncDriver`.

  TrainerState state;
  Scheduler scheduler;
  Callbacks callbacks;
  Reporter report;
  BatchSizePolicy batch_sizes;
  std::optional<ScaledProgress> scaled_progress;  ///< If the coordinator measures the noise.
};

}  // namespace lockstep

#pragma once

#include <functional>

#include "src/trainer/checkpointer.hpp"
#include "src/trainer/update_runner.hpp"

namespace lockstep {

/// Counts the restarts in a row. The count goes back to zero once there is a snapshot past the
/// update that the first of them cut short.
class RestartLimit {
 public:
  explicit RestartLimit(int most) : most_(most) {}

  /// For a loss in `update`, when the snapshot is of `snapshot_update`.
  [[nodiscard]] bool allows_restart(std::int64_t update, std::int64_t snapshot_update) {
    if (snapshot_update >= first_lost_update_) restarts_ = 0;
    if (restarts_ == 0) first_lost_update_ = update;
    return restarts_++ < most_;
  }

 private:
  int most_;
  int restarts_ = 0;
  std::int64_t first_lost_update_ = 0;
};

/// Starts or resumes the run, and calls `train`. Whenever that loses a replica, it restarts them
/// all from the snapshot and calls it again. At the limit it saves the snapshot and throws `Error`.
TrainingResult run_with_recovery(Run& run, UpdateRunner& updates, Checkpointer& checkpointer,
                                 const std::function<TrainingResult()>& train);

}  // namespace lockstep

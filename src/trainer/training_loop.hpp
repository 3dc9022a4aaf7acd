#pragma once

#include "src/trainer/checkpointer.hpp"
#include "src/trainer/update_runner.hpp"

namespace lockstep {

/// Makes updates, and validates and saves when that is due. It knows nothing of recovery: a
/// `ReplicaLost` passes through it, and it can then be run again from a snapshot.
class TrainingLoop {
 public:
  TrainingLoop(Run& run, UpdateRunner& updates, Checkpointer& checkpointer)
      : run_(run),
        state_(run.state),
        options_(run.options),
        updates_(updates),
        checkpointer_(checkpointer) {}

  /// From the state that the run and its replicas hold, to the end.
  TrainingResult run();

 private:
  void start();
  void advance();
  TrainingResult finish(StopReason reason);

  void train_one_update();
  void report_updates(bool wait);
  ScalingReport note_scaling(const UpdateRunner::Update& update);
  /// Where updates overlap, the state is whole only once none is in flight.
  void finish_updates() { report_updates(/*wait=*/true); }
  bool validate(bool scheduled);
  void save();
  void note_replicas();
  [[nodiscard]] std::optional<StopReason> reason_to_stop();
  [[nodiscard]] bool due(std::int64_t updates, std::int64_t epochs) const;

  Run& run_;
  TrainerState& state_;
  const TrainerOptions& options_;
  UpdateRunner& updates_;
  Checkpointer& checkpointer_;

  // Unlike `state_`, these do not go back in a recovery.
  std::vector<ReplicaInfo> known_replicas_;
  std::int64_t furthest_update_ = 0;
  bool stop_wanted_ = false;
};

}  // namespace lockstep

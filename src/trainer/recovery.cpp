#include "src/trainer/recovery.hpp"

#include <fmt/core.h>

namespace lockstep {

TrainingResult run_with_recovery(Run& run, UpdateRunner& updates, Checkpointer& checkpointer,
                                 const std::function<TrainingResult()>& train) {
  RestartLimit limit(run.options.max_restarts);
  const bool resumes = checkpointer.start();
  for (bool lost = false;; lost = true) {
    try {
      if (lost) {
        checkpointer.restart_replicas();
        updates.forget_updates();
        checkpointer.rewind();
      } else if (resumes) {
        checkpointer.load_replicas();
      }
      return train();
    } catch (const ReplicaLost& loss) {
      const std::int64_t update = updates.oldest_in_flight().value_or(run.state.update + 1);
      if (!limit.allows_restart(update, checkpointer.snapshot_update())) {
        checkpointer.flush_snapshot();
        throw Error(fmt::format("{}; giving up at update {}, after {} restarts in a row",
                                loss.what(), update, run.options.max_restarts));
      }
      run.report(RecoveryReport{loss.rank(), loss.what(), update, checkpointer.snapshot_update()});
    }
  }
}

}  // namespace lockstep

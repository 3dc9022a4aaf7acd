#include "src/trainer/checkpointer.hpp"

#include <malloc.h>

#include "src/checkpoint/experiment.hpp"
#include "src/support/require.hpp"
#include "src/trainer/divergence.hpp"

namespace lockstep {

Checkpointer::Checkpointer(Run& run)
    : run_(run),
      store_(run.options.directory, run.options.keep_last,
             {[&run](const CheckpointReport& saved) {
                run.report.log().write("checkpoint",
                                       {{"update", saved.update}, {"path", saved.path.string()}});
              },
              [&run](const CheckpointReport& saved) {
                run.callbacks.each(&Callback::on_saved, saved);
              }}) {}

bool Checkpointer::start() {
  const TrainerOptions& options = run_.options;
  if (options.warm_start && CheckpointStore::list(options.directory).empty())
    warm_start(*options.warm_start);
  run_.replicas.zero_grad();  // What is pending from before the run is in no snapshot.
  snapshot_in_memory();
  if (!CheckpointStore::list(options.directory).empty()) {
    const Checkpoint fresh = without_tensors(snapshot_.fields());
    snapshot_.replace({});  // To make room.
    resume_from(store_.read_newest().value(), fresh);
    return true;
  }
  store_.tidy_up({});
  if (options.snapshots_on_disk) snapshot_.move_to_disk();
  run_.batch_sizes.start();
  return false;
}

void Checkpointer::warm_start(const WarmStart& from) {
  const Checkpoint source = read_checkpoint(from.checkpoint);
  try {
    run_.replicas.set_model_state(source.model);
    if (from.with_optimizer) run_.replicas.set_optimizer_state(source.optimizer);
  } catch (const UsageError& error) {
    throw UsageError(
        fmt::format("cannot start from {}: {}", from.checkpoint.string(), error.what()));
  }
}

void Checkpointer::resume_from(CheckpointStore::Newest saved, const Checkpoint& fresh) {
  const std::string refused = experiment_change(saved.checkpoint, fresh, run_.options.may_change);
  if (!refused.empty()) {
    throw ExperimentChanged(
        fmt::format("cannot resume from {}: {}; change it back, or train into another directory",
                    saved.path.string(), refused));
  }
  const std::string change = experiment_change(saved.checkpoint, fresh);
  TrainerState state = TrainerState::from(saved.checkpoint);
  if (!change.empty()) {
    state.note_change(change, run_.data);
    require(!run_.scaled_progress, "a run that scales its batch size cannot take a change: {}",
            change);
    // Or its last checkpoint could be saved again, as one of the new experiment.
    require(!run_.limit_at(state.update, state.next) && !run_.is_out_of_patience(state),
            "the run has ended at update {}, so no update would have the change: {}; {}",
            state.update, change,
            run_.is_out_of_patience(state) ? "give it more patience" : "make it longer");
  }
  const std::string unclaimed = run_.callbacks.unclaimed_in(saved.checkpoint);
  require(unclaimed.empty(),
          "cannot resume from {}: it has the state of {}, and no callback has that name()",
          saved.path.string(), unclaimed);
  store_.tidy_up(saved.path);

  snapshot_.replace(std::move(saved.checkpoint));
  if (run_.options.snapshots_on_disk) snapshot_.leave_to(saved.path);
  Checkpoint& resumed = snapshot_.fields();
  snapshot_state_ = std::move(state);
  const ResumeReport report{saved.path, snapshot_state_.update, platform_change(resumed, fresh),
                            saved.damage, change};
  rewind();
  run_.batch_sizes.resume(resumed, report.update, same_platform(resumed, fresh));
  run_.report(report);
  // A recovery does not repeat `on_resume`, so what that has done becomes part of the snapshot.
  run_.save(resumed);
}

void Checkpointer::load_replicas() {
  run_.replicas.load_checkpoint(*snapshot_.whole());
  ::malloc_trim(0);  // It may have been read from disk.
}

void Checkpointer::restart_replicas() {
  try {
    run_.replicas.restart(*snapshot_.whole());
  } catch (const ReplicaLost&) {
    throw;
  } catch (const Error&) {
    flush_snapshot();  // There is nothing left to go on with.
    throw;
  }
  ::malloc_trim(0);
}

void Checkpointer::take_snapshot() {
  snapshot_in_memory();
  if (run_.options.snapshots_on_disk) snapshot_.move_to_disk();
}

void Checkpointer::snapshot_in_memory() {
  const Profiler::Scope timed(run_.replicas.options().profiler, "snapshot");
  Checkpoint checkpoint = run_.replicas.save_checkpoint();
  require_finite(run_.state.update, checkpoint, run_.replicas.options());
  run_.save(checkpoint);
  snapshot_.replace(std::move(checkpoint));
  snapshot_state_ = run_.state;
  taken_ = Clock::now();
}

void Checkpointer::rewind() {
  run_.state = snapshot_state_;
  run_.load(snapshot_.fields());
}

void Checkpointer::save() {
  store_.wait();  // So that no more than two copies of the state are held.
  run_.callbacks.each(&Callback::on_save, run_.state.update);
  if (const Profiler* profiler = run_.replicas.options().profiler) {
    run_.report.log_times(run_.state.update, *profiler);
  }
  snapshot_in_memory();
  write_snapshot();
}

void Checkpointer::flush_snapshot() {
  if (snapshot_state_.unsaved) write_snapshot();
  store_.wait();
}

void Checkpointer::write_snapshot() {
  store_.save(snapshot_.whole(), snapshot_state_.update, snapshot_state_.kept_updates());
  run_.state.unsaved = snapshot_state_.unsaved = false;
  if (!run_.options.snapshots_on_disk) return;
  store_.wait();
  snapshot_.leave_to(store_.path_of(snapshot_state_.update));
}

}  // namespace lockstep

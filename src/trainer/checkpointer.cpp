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
  take_snapshot();
  if (std::optional<CheckpointStore::Newest> saved = store_.read_newest()) {
    resume_from(std::move(*saved));
    return true;
  }
  store_.tidy_up({});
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

void Checkpointer::resume_from(CheckpointStore::Newest saved) {
  const auto checkpoint = std::make_shared<Checkpoint>(std::move(saved.checkpoint));
  const std::string change = experiment_change(*checkpoint, *snapshot_);
  require(change.empty(),
          "cannot resume from {}: {}; change it back, or train into another directory",
          saved.path.string(), change);
  const std::string unclaimed = run_.callbacks.unclaimed_in(*checkpoint);
  require(unclaimed.empty(),
          "cannot resume from {}: it has the state of {}, and no callback has that name()",
          saved.path.string(), unclaimed);
  store_.tidy_up(saved.path);

  snapshot_state_ = TrainerState::from(*checkpoint);
  const ResumeReport report{saved.path, snapshot_state_.update,
                            platform_change(*checkpoint, *snapshot_), saved.damage};
  const bool timings_hold = same_platform(*checkpoint, *snapshot_);
  replace_snapshot(checkpoint);
  rewind();
  run_.batch_sizes.resume(*checkpoint, report.update, timings_hold);
  run_.report(report);
  // A recovery does not repeat `on_resume`, so what that has done becomes part of the snapshot.
  run_.save(*checkpoint);
}

void Checkpointer::take_snapshot() {
  const Profiler::Scope timed(run_.replicas.options().profiler, "snapshot");
  Checkpoint checkpoint = run_.replicas.save_checkpoint();
  require_finite(run_.state.update, checkpoint, run_.replicas.options());
  run_.save(checkpoint);
  replace_snapshot(std::make_shared<const Checkpoint>(std::move(checkpoint)));
  snapshot_state_ = run_.state;
  taken_ = Clock::now();
}

void Checkpointer::replace_snapshot(std::shared_ptr<const Checkpoint> snapshot) {
  snapshot_ = std::move(snapshot);
  ::malloc_trim(0);  // Or the heap would keep the old one's pages.
}

void Checkpointer::rewind() {
  run_.state = snapshot_state_;
  run_.load(*snapshot_);
}

void Checkpointer::save() {
  store_.wait();  // So that no more than two copies of the state are held.
  run_.callbacks.each(&Callback::on_save, run_.state.update);
  take_snapshot();
  write_snapshot();
}

void Checkpointer::flush_snapshot() {
  if (snapshot_state_.unsaved) write_snapshot();
  store_.wait();
}

void Checkpointer::write_snapshot() {
  store_.save(snapshot_, snapshot_state_.update, snapshot_state_.best_updates());
  run_.state.unsaved = snapshot_state_.unsaved = false;
}

}  // namespace lockstep

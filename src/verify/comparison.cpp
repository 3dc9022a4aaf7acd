#include "src/verify/comparison.hpp"

#include <fmt/core.h>

#include "src/verify/replayable.hpp"

namespace lockstep {

/// The trainer's own directory is empty, so it goes on from whatever state it finds after this.
void Comparison::on_start_up(Trainer& /*trainer*/, Coordinator& replicas) {
  require_same_setting(span_, *run_);
  if (span_.start) {
    try {
      replicas.load_checkpoint(*span_.start);
    } catch (const UsageError& error) {
      throw UsageError(
          fmt::format("cannot start from {}: {}", span_.start_path.string(), error.what()));
    }
    run_->state = TrainerState::from(*span_.start);
    const auto changes = TrainerState::from(span_.last().fields).changes;
    if (changes.contains(span_.from)) run_->state.note_change(changes.at(span_.from), run_->data);
    run_->load(*span_.start);
    run_->report(ResumeReport{span_.start_path, span_.from});
  }
  run_->state.unsaved = true;  // So that even a stop before the first update comes to `on_save`.
}

/// The trainer has its own snapshot by now.
void Comparison::on_training_start() { span_.start.reset(); }

void Comparison::on_validation(const ValidationReport& report) {
  validations_.insert(report.update);
}

bool Comparison::wants_to_stop() {
  compare_if_due();
  return false;
}

void Comparison::on_save(std::int64_t update) {
  compare_if_due();
  throw Error(fmt::format("a callback stopped the replay after update {}, short of update {}",
                          update, span_.last().update));
}

void Comparison::compare_if_due() {
  const Milestone& next = span_.milestones.at(matched_);
  if (run_->state.update != next.update) return;
  const StateDigest replayed(run_->replicas.save_checkpoint());
  mismatch_ = next.digest.compare(replayed);
  if (mismatch_) {
    mismatch_->update = next.update;
    mismatch_->checkpoint = next.path;
    throw Over();
  }
  if (options_.on_match) options_.on_match({next.update, next.path});
  if (++matched_ == span_.milestones.size()) throw Over();
}

}  // namespace lockstep

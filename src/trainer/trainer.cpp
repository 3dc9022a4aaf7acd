#include "src/trainer/trainer.hpp"

#include "src/support/require.hpp"
#include "src/trainer/recovery.hpp"

namespace lockstep {

Trainer::Trainer(Coordinator& replicas, DataSource& data, TrainerOptions options)
    : impl_(std::make_unique<Impl>(replicas, data, std::move(options))) {}

Trainer::~Trainer() = default;

TrainingResult Trainer::run() {
  // After a failure the replicas may be an update ahead of the position in the data.
  require(!std::exchange(impl_->has_run, true), "a Trainer runs once; make a new one to resume");
  Run& run = impl_->run;
  TrainingResult result;
  try {
    run.callbacks.start_up(*this, run.replicas);
    result = run_with_recovery(run, impl_->updates, impl_->checkpointer,
                               [this] { return impl_->loop.run(); });
  } catch (...) {
    try {
      impl_->checkpointer.store().wait();  // The error may end the process, and the write with it.
    } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
    }
    run.callbacks.shut_down();
    throw;
  }
  if (const std::exception_ptr error = run.callbacks.shut_down()) std::rethrow_exception(error);
  return result;
}

std::vector<std::filesystem::path> Trainer::checkpoints_in(const std::filesystem::path& directory) {
  return CheckpointStore::list(directory);
}

void Trainer::log(std::string_view event, const Fields& fields) {
  impl_->run.report.log().write(event, fields);
}

void Trainer::step_schedule(const std::string& group) { impl_->run.scheduler.step_by_hand(group); }

}  // namespace lockstep

#include <ostream>

#include "lockstep/files.hpp"
#include "lockstep/verify.hpp"
#include "src/checkpoint/sections.hpp"
#include "src/scaling/batch_journal.hpp"
#include "src/support/temporary_directory.hpp"
#include "src/trainer/trainer.hpp"
#include "src/verify/comparison.hpp"
#include "src/verify/replayable.hpp"

namespace lockstep {
namespace {

/// The run's options, for a trainer that goes to the span's end and saves nothing on the way.
TrainerOptions for_replay(TrainerOptions options, const StoredSpan& span,
                          const TemporaryDirectory& scratch) {
  options.directory = scratch / "replay";
  // The checkpoints show that no limit ended the run earlier, whatever the limits are now.
  options.max_updates = span.last().update;
  options.max_epochs = options.patience = 0;
  options.save_interval_updates = options.save_interval_epochs = options.keep_best = 0;
  options.on_out_of_memory = OnOutOfMemory::stop;
  if (span.from > 0) options.warm_start.reset();
  if (BatchScaling& scaling = options.scaling; scaling.max_batches > 0 || !scaling.replay.empty()) {
    scaling.replay = scratch / "choices.jsonl";
    write_file(scaling.replay,
               bytes_of(BatchJournal::text_from(span.last().fields, options.batches_per_update)));
  }
  return options;
}

}  // namespace

class Verifier::Impl {
 public:
  Impl(const std::filesystem::path& directory, VerifyOptions chosen)
      : options(std::move(chosen)),
        span(StoredSpan::read(directory, options)),
        log(RunLog::read(directory)) {}

  const VerifyOptions options;
  StoredSpan span;
  const RunLog log;
};

Verifier::Verifier(const std::filesystem::path& directory, VerifyOptions options)
    : impl_(std::make_unique<Impl>(directory, std::move(options))) {
  require_repeatable(impl_->span, impl_->log);
}

Verifier::~Verifier() = default;

std::int64_t Verifier::from() const { return impl_->span.from; }

std::int64_t Verifier::to() const { return impl_->span.last().update; }

Properties Verifier::section(const std::string& name) const {
  return section_of(impl_->span.last().fields, name);
}

std::optional<Mismatch> Verifier::run(Coordinator& replicas, DataSource& data,
                                      TrainerOptions options) {
  StoredSpan& span = impl_->span;
  require(span.from == 0 || span.start, "a Verifier runs once; make a new one to replay again");
  const TemporaryDirectory scratch;
  Comparison comparison(span, impl_->options);
  options.callbacks.push_back(&comparison);
  Trainer trainer(replicas, data, for_replay(std::move(options), span, scratch));
  Run& replay = trainer.impl_->run;
  comparison.watch(replay);
  try {
    trainer.run();
  } catch (const Comparison::Over&) {
    if (const std::optional<Mismatch>& found = comparison.mismatch()) {
      require_same_validations(span, impl_->log, replay.options, comparison.validations(),
                               found->update);
    }
    return comparison.mismatch();
  }
  throw Error(fmt::format("the replay ended short of update {}", to()));
}

std::ostream& operator<<(std::ostream& out, const Mismatch& mismatch) {
  return out << fmt::format(
             "{} differs from the replay in '{}' of {}, and {}", mismatch.checkpoint.string(),
             mismatch.name, mismatch.file,
             mismatch.count > 1 ? fmt::format("in {} more", mismatch.count - 1) : "nowhere else");
}

}  // namespace lockstep

#pragma once

#include <array>
#include <string>
#include <vector>

#include "apps/cli/train/run_directory.hpp"
#include "apps/cli/train/train_options.hpp"
#include "apps/nmt/data/corpus_batches.hpp"
#include "apps/nmt/model_directory.hpp"
#include "apps/text/lines.hpp"

namespace lockstep::cli {

/// All that `lockstep train` reads before it starts a replica.
struct TrainInputs {
  struct Validation {
    std::string name;  ///< As in `HeldOutFiles`.
    nmt::Corpus tokens;
    std::array<text::Document, 2> text;
  };

  /// To write, it takes the run directory, tokenizes the text into it, and prints a summary. To
  /// read, it needs a run with a checkpoint, and does not trust that run's tokens. Throws
  /// `UsageError` for bad input. Given `once_locked`, it takes the directory before it reads any
  /// text, and calls that in between.
  static TrainInputs load(const TrainFlags& options, Access access,
                          const std::function<void()>& once_locked = {});

  /// What a run must have again to resume.
  [[nodiscard]] Properties fingerprints(const TrainFlags& options) const;

  /// These three are what a `Trainer` takes. The plan lacks the validation data and the callbacks.
  [[nodiscard]] nmt::CorpusBatches batches(const TrainFlags& options) const;
  [[nodiscard]] TrainerOptions plan(const TrainFlags& options, DataSource& data) const;
  [[nodiscard]] Coordinator start_replicas(const CoordinatorOptions& pool) const;

  RunDirectory run;
  nmt::TrainedModel model;  ///< It has weights only under `--init-from`.
  nmt::Teacher teacher{};
  std::string teacher_hash{};  ///< Empty without a teacher.
  std::vector<nmt::Corpus> corpora{};
  std::size_t filtered_pairs = 0;
  std::vector<Validation> validation{};  ///< The first picks the best model.
};

}  // namespace lockstep::cli

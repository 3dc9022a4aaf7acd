#pragma once

#include <array>
#include <optional>
#include <vector>

#include "apps/cli/train/run_directory.hpp"
#include "apps/cli/train/train_options.hpp"
#include "apps/nmt/corpus_batches.hpp"
#include "apps/nmt/model_directory.hpp"
#include "apps/text/lines.hpp"

namespace lockstep::cli {

/// All that `lockstep train` reads before it starts a replica.
struct TrainInputs {
  struct Validation {
    nmt::WeightedCorpus tokens;
    std::array<text::Document, 2> text;
  };

  /// Takes the run directory, and tokenizes the text into it. Throws `UsageError` for bad input.
  static TrainInputs load(const TrainFlags& options);

  /// What a run must have again to resume.
  [[nodiscard]] Properties fingerprints() const;

  RunDirectory run;
  nmt::TrainedModel model;  ///< It has weights only under `--init-from`.
  std::vector<nmt::WeightedCorpus> corpora{};
  std::optional<Validation> validation{};
};

}  // namespace lockstep::cli

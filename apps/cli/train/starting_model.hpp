#pragma once

#include <map>
#include <optional>
#include <vector>

#include "apps/cli/train/train_flags.hpp"
#include "apps/cli/translate/models.hpp"
#include "apps/nmt/model_directory.hpp"
#include "apps/text/parallel_text.hpp"

namespace lockstep::cli {

/// How many source lines begin with each language tag.
using TagCounts = std::map<std::string, std::size_t>;

/// The model that a run begins with: a new one, which has no weights yet, or that of `--init-from`.
/// The run directory must be taken first, since a learned vocabulary is kept there.
nmt::TrainedModel starting_model(const TrainFlags& options,
                                 const std::vector<text::ParallelText>& corpora,
                                 const TagCounts& tags, const std::optional<Models>& teacher);

}  // namespace lockstep::cli

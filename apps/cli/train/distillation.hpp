#pragma once

#include <optional>

#include "apps/cli/train/run_directory.hpp"
#include "apps/cli/translate/models.hpp"
#include "apps/text/parallel_text.hpp"

namespace lockstep::cli {

/// None without `--teacher`.
std::optional<Models> read_teacher(const TrainFlags& options);

/// What the replicas need of it. It has no members unless the run learns by word.
nmt::Teacher word_teacher(const TrainFlags& options, const Models& teacher);

/// The sources of `corpus`, with the teacher's translations. They are kept in the run's
/// `distilled/`, under a name that follows from the text, the teacher and its search. To read, it
/// throws `UsageError` if they are not there.
text::ParallelText distilled(const text::ParallelText& corpus, const Models& teacher,
                             const TrainFlags& options, Access access);

}  // namespace lockstep::cli

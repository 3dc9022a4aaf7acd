#pragma once

#include <vector>

#include "apps/nmt/model_directory.hpp"
#include "apps/text/parallel_text.hpp"

namespace lockstep::nmt {

/// Gives the model a piece for each symbol, and for each character of the corpora that it lacks.
///
/// If it has weights, a new piece's embedding and bias are the means of the old ones'. Its logit is
/// then the mean of theirs, so that it never comes out before it has been trained.
void extend_vocabulary(TrainedModel& model, const std::vector<text::ParallelText>& corpora,
                       const Pieces& symbols);

}  // namespace lockstep::nmt

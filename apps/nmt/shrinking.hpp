#pragma once

#include "apps/nmt/model_directory.hpp"

namespace lockstep::nmt {

/// Keeps so many layers of each stack, which must be from 1 to all. They are evenly spaced from the
/// first to the last, and a single one is the first.
void shrink(TrainedModel& model, int encoder_layers, int decoder_layers);

}  // namespace lockstep::nmt

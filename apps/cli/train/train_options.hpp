#pragma once

#include "apps/cli/train/train_flags.hpp"
#include "apps/nmt/data/corpus_batches.hpp"
#include "apps/nmt/model_config.hpp"

/// What the flags of `lockstep train` mean for the model and the library.
namespace lockstep::cli {

/// That of a new model, without its vocabulary. Throws `UsageError` if there can be no such model.
nmt::ModelConfig shape_of(const TrainFlags& o);

/// There is one at least.
std::vector<nmt::Stage> stages_of(const TrainFlags& o);
nmt::Augmentation augmentation_of(const TrainFlags& o);
inline nmt::Batching validation_batching(const TrainFlags& o) {
  return {.max_tokens = static_cast<std::size_t>(*o.max_tokens)};
}

/// A model of this shape, as it is to be trained.
nmt::ModelConfig training_config(const TrainFlags& o, nmt::ModelConfig shape);

CoordinatorOptions coordinator_options(const TrainFlags& o);

/// All but the validation data and the callbacks. A cosine schedule needs `batches` for its length,
/// and Noam's the model's `width`.
TrainerOptions trainer_options(const TrainFlags& o, DataSource& batches, int width);

}  // namespace lockstep::cli

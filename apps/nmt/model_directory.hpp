#pragma once

#include <filesystem>

#include "apps/nmt/model_config.hpp"
#include "apps/nmt/vocabulary/vocabulary.hpp"
#include "lockstep/tensor.hpp"

/// A model on disk, in the layout of Transformers' `MarianMTModel`.
namespace lockstep::nmt {

/// All of a model but its weights.
struct Blueprint {
  ModelConfig config;
  Vocabulary vocabulary;
};

struct TrainedModel : Blueprint {
  TensorMap weights;  ///< By the names of the `Transformer` module.
};

/// Throws `UsageError` if writing a model to `directory` would remove anything but a model.
void require_replaceable(const std::filesystem::path& directory);

/// Both create or replace `directory`, all or nothing. Weights that do not fit the blueprint throw
/// `UsageError`.
void write_blueprint(const std::filesystem::path& directory, const Blueprint& blueprint);
void write_model(const std::filesystem::path& directory, const Blueprint& blueprint,
                 TensorMap weights);

/// Both throw `UsageError` if `directory` holds no model, or one with features that ours lacks.
/// Only the weights tell `has_logit_bias` and `has_start`.
Blueprint read_blueprint(const std::filesystem::path& directory);
TrainedModel read_model(const std::filesystem::path& directory);

}  // namespace lockstep::nmt

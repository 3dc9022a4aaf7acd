#pragma once

#include <filesystem>

#include "apps/nmt/model_config.hpp"
#include "apps/nmt/vocabulary/vocabulary.hpp"
#include "lockstep/tensor.hpp"

/// A model on disk, in one of the layouts of Transformers.
namespace lockstep::nmt {

/// All of a model but its weights.
struct Blueprint {
  ModelConfig config;
  Vocabulary vocabulary;
};

struct TrainedModel : Blueprint {
  TensorMap weights;  ///< By the names of the `Transformer` module.
};

/// Whether it has files with a model's names that Lockstep did not write. Its `config.json` tells:
/// ours says nothing that `write_model` would not, and Transformers always adds keys of its own.
bool holds_other_model(const std::filesystem::path& directory);

/// Throws `UsageError` if `write_model` would remove anything but a model that Lockstep wrote.
void require_replaceable(const std::filesystem::path& directory);

/// Creates or replaces `directory`, all or nothing. Weights that do not fit the blueprint throw
/// `UsageError`, as does a directory that is not replaceable.
void write_model(const std::filesystem::path& directory, const Blueprint& blueprint,
                 TensorMap weights);

/// These keep a user's files in `directory`. Beside those, a crash can leave a new blueprint with
/// no weights, but never with the old ones. Both throw `UsageError` if it holds another's model.
void update_blueprint(const std::filesystem::path& directory, const Blueprint& blueprint);
void update_model(const std::filesystem::path& directory, const Blueprint& blueprint,
                  TensorMap weights);

/// Both throw `UsageError` if `directory` holds no model, or one with features that ours lacks.
/// Only the weights tell `has_logit_bias` and `has_start`.
Blueprint read_blueprint(const std::filesystem::path& directory);
TrainedModel read_model(const std::filesystem::path& directory);

/// By the names that the replicas give the tensors of `Networks::members`, or of a teacher's.
TensorMap weights_of_members(std::vector<TensorMap> members);

}  // namespace lockstep::nmt

#pragma once

#include <string>

#include "apps/nmt/model_config.hpp"
#include "apps/nmt/vocabulary/vocabulary.hpp"
#include "lockstep/tensor.hpp"

/// Between our config and tensors and those of Transformers: `MarianMTModel` for a post-norm model,
/// and `M2M100ForConditionalGeneration` for a pre-norm one. What we cannot compute throws a
/// `UsageError` that names the key or the tensor.
///
/// In memory, the projections that share an input are one matrix, so that they are one product.
/// Transformers has them apart, and its embedding table has one more row, for `<pad>`, which packed
/// batches do not need.
namespace lockstep::nmt::stored {

/// Between our tokens and the ids in the files, among which `<pad>` is where CTranslate2 needs it.
struct Numbering {
  explicit Numbering(const ModelConfig& config)
      : pad(config.norm == Norm::pre ? 1 : config.vocabulary) {}

  [[nodiscard]] int id_of(Token token) const { return token < pad ? token : token + 1; }
  [[nodiscard]] Token token_of(int id) const { return id < pad ? id : id - 1; }

  int pad;
};

/// What config.json says. It does not tell `has_logit_bias` or `has_start`.
struct Config {
  static Config parse(std::string_view text);
  [[nodiscard]] std::string to_json() const;

  ModelConfig model;
  Token eos = 0;
};

/// The text of generation_config.json.
std::string generation_config(const ModelConfig& config, const Vocabulary& vocabulary);

TensorMap export_weights(const ModelConfig& config, TensorMap ours);

/// Half precision is widened. The two constants are left out if they are zero.
TensorMap import_weights(const ModelConfig& config, TensorMap theirs);

}  // namespace lockstep::nmt::stored

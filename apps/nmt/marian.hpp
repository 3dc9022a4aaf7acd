#pragma once

#include <string>

#include "apps/nmt/model_config.hpp"
#include "apps/nmt/vocabulary/vocabulary.hpp"
#include "lockstep/tensor.hpp"

/// Between our config and tensors and those of Transformers' `MarianMTModel`. What we cannot
/// compute throws a `UsageError` that names the key or the tensor.
///
/// In memory, the projections that share an input are one matrix, so that they are one product.
/// Marian has them apart, and its embedding table has one more row, for `<pad>`, which packed
/// batches do not need.
namespace lockstep::nmt::marian {

/// What config.json says. It does not tell `has_logit_bias` or `has_start`.
struct Config {
  static Config parse(std::string_view text);
  [[nodiscard]] std::string to_json() const;

  ModelConfig model;
  Token eos = 0;
};

inline constexpr const char* embedding = "embedding";
// Our names for the tensors of `ModelConfig::has_logit_bias` and `has_start`.
inline constexpr const char* logit_bias = "logit_bias";
inline constexpr const char* start = "start";

TensorMap export_weights(const ModelConfig& config, TensorMap ours);

/// Half precision is widened. The two constants are left out if they are zero.
TensorMap import_weights(const ModelConfig& config, TensorMap theirs);

}  // namespace lockstep::nmt::marian

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace lockstep::nmt {

/// The name that the replicas know the translation model by.
inline constexpr const char* model_name = "transformer";

/// The most tokens in a sentence, its `eos` included.
inline constexpr int max_positions = 1024;

/// The encoder's or the decoder's sizes.
struct Stack {
  friend bool operator==(const Stack&, const Stack&) = default;

  int layers = 0;
  int feed_forward = 0;
  int heads = 0;
};

enum class Activation : std::uint8_t { relu, gelu, gelu_tanh, swish };

/// A post-norm Transformer with one embedding table for both inputs and the output.
struct ModelConfig {
  /// Throws `UsageError` unless `name` is tiny, small, base or big.
  static ModelConfig architecture(std::string_view name);

  /// As the coordinator hands it to the replicas.
  static ModelConfig from_json(const std::string& text);
  [[nodiscard]] std::string to_json() const;

  /// For `ModelChoice::identity`: what shows neither in a flag nor in the shapes of the weights.
  /// Checkpoints hold it, so a new field must be left out at its default.
  [[nodiscard]] std::map<std::string, std::string> identity() const;

  /// Whether they are wanted, and a head's width is the multiple of 8 that they need.
  [[nodiscard]] bool uses_fused_kernels() const;

  Stack encoder{};
  Stack decoder{};
  int width = 0;
  int vocabulary = 0;
  Activation activation = Activation::relu;
  bool scale_embedding = true;  ///< By the root of the width, at the inputs.

  // Two constants that only a model from elsewhere has. They are not trained.
  bool has_logit_bias = false;
  bool has_start = false;  ///< The decoder's first input, in place of zeros.

  double dropout = 0;
  double attention_dropout = 0;
  double activation_dropout = 0;
  double label_smoothing = 0;
  bool fused_kernels = true;
};

}  // namespace lockstep::nmt

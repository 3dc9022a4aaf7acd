#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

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

/// Whether a layer norm follows each sublayer's residual sum, or comes before the sublayer. A
/// post-norm model is Marian's, and a pre-norm one is M2M100's, with that model's positions.
enum class Norm : std::uint8_t { post, pre };

/// The names of the tensors that are in no layer.
namespace tensor {
inline constexpr const char* embedding = "embedding";
inline constexpr const char* logit_bias = "logit_bias";
inline constexpr const char* start = "start";
}  // namespace tensor

/// A Transformer with one embedding table for both inputs and the output.
struct ModelConfig {
  /// Throws `UsageError` unless `name` is tiny, small, base or big.
  static ModelConfig architecture(std::string_view name);

  /// It is also that of the `Networks` with only this model.
  [[nodiscard]] std::string to_json() const;

  /// For `ModelChoice::identity`: what shows neither in a flag nor in the shapes of the weights.
  /// Checkpoints hold it, so a new field must be left out at its default.
  [[nodiscard]] std::map<std::string, std::string> identity() const;

  /// Whether they are wanted, and a head's width is the multiple of 8 that they need.
  [[nodiscard]] bool uses_fused_kernels() const;

  /// Without the two constants.
  [[nodiscard]] std::int64_t parameters() const;

  Stack encoder{};
  Stack decoder{};
  int width = 0;
  int vocabulary = 0;
  Activation activation = Activation::relu;
  bool scale_embedding = true;  ///< By the root of the width, at the inputs.
  Norm norm = Norm::post;
  int start_token = -1;  ///< The decoder's first input, unless it is negative.

  // Two constants that only a model from elsewhere has. They are not trained.
  bool has_logit_bias = false;
  bool has_start = false;  ///< The decoder's first input, in place of zeros.

  double dropout = 0;
  double attention_dropout = 0;
  double activation_dropout = 0;
  double label_smoothing = 0;
  double rdrop_alpha = 0;  ///< Unless it is 0, each batch makes two passes that must agree.
  bool fused_kernels = true;
  /// Whether its weights will be set before they are read. A replica then draws none, and so never
  /// touches the memory of a copy of its own.
  bool blank = false;
};

/// The ensemble whose predictions a model learns from. The first replica reads the weights.
struct Teacher {
  std::vector<ModelConfig> members{};  ///< None if there is no teacher.
  std::vector<std::string> directories{};
  int top_k = 0;      ///< How many of its likeliest tokens count at each position.
  double weight = 0;  ///< Its share of the target, where the label has the rest.
};

/// What the coordinator has the replicas build.
struct Networks {
  static Networks from_json(const std::string& text);
  [[nodiscard]] std::string to_json() const;

  /// One to train, or any number to translate with together. They have one vocabulary.
  std::vector<ModelConfig> members;
  Teacher teacher{};
};

/// The submodule that holds a member's tensors, where there are several members.
inline std::string member_name(std::size_t index) { return "member_" + std::to_string(index); }

}  // namespace lockstep::nmt

#include "apps/nmt/model_config.hpp"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "lockstep/error.hpp"

namespace lockstep::nmt {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stack, layers, feed_forward, heads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelConfig, encoder, decoder, width, vocabulary, activation,
                                   scale_embedding, has_logit_bias, has_start, dropout,
                                   attention_dropout, activation_dropout, label_smoothing,
                                   fused_kernels)

ModelConfig ModelConfig::architecture(std::string_view name) {
  const auto sized = [](int width, Stack both) { return ModelConfig{both, both, width}; };
  if (name == "tiny") return sized(128, {.layers = 4, .feed_forward = 256, .heads = 4});
  if (name == "small") return sized(512, {.layers = 6, .feed_forward = 1024, .heads = 4});
  if (name == "base") return sized(512, {.layers = 6, .feed_forward = 2048, .heads = 8});
  if (name == "big") return sized(1024, {.layers = 6, .feed_forward = 4096, .heads = 16});
  throw UsageError(fmt::format("--arch must be one of tiny, small, base, big, not '{}'", name));
}

ModelConfig ModelConfig::from_json(const std::string& text) {
  return nlohmann::json::parse(text).get<ModelConfig>();
}

std::string ModelConfig::to_json() const { return nlohmann::json(*this).dump(); }

std::map<std::string, std::string> ModelConfig::identity() const {
  constexpr std::array activations{"relu", "gelu", "gelu_tanh", "swish"};
  return {{"encoder.heads", std::to_string(encoder.heads)},
          {"decoder.heads", std::to_string(decoder.heads)},
          {"activation", activations.at(static_cast<std::size_t>(activation))},
          {"scale_embedding", scale_embedding ? "true" : "false"}};
}

bool ModelConfig::uses_fused_kernels() const {
  return fused_kernels && width % (8 * encoder.heads) == 0 && width % (8 * decoder.heads) == 0;
}

}  // namespace lockstep::nmt

#include "apps/nmt/model_config.hpp"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "lockstep/error.hpp"

namespace lockstep::nmt {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stack, layers, feed_forward, heads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelConfig, encoder, decoder, width, vocabulary, activation,
                                   scale_embedding, norm, start_token, has_logit_bias, has_start,
                                   dropout, attention_dropout, activation_dropout, label_smoothing,
                                   rdrop_alpha, fused_kernels, blank)

ModelConfig ModelConfig::architecture(std::string_view name) {
  const auto sized = [](int width, Stack both) { return ModelConfig{both, both, width}; };
  if (name == "tiny") return sized(128, {.layers = 4, .feed_forward = 256, .heads = 4});
  if (name == "small") return sized(512, {.layers = 6, .feed_forward = 1024, .heads = 4});
  if (name == "base") return sized(512, {.layers = 6, .feed_forward = 2048, .heads = 8});
  if (name == "big") return sized(1024, {.layers = 6, .feed_forward = 4096, .heads = 16});
  throw UsageError(fmt::format("--arch must be one of tiny, small, base, big, not '{}'", name));
}

std::string ModelConfig::to_json() const { return nlohmann::json(*this).dump(); }

std::map<std::string, std::string> ModelConfig::identity() const {
  constexpr std::array activations{"relu", "gelu", "gelu_tanh", "swish"};
  std::map<std::string, std::string> fields{
      {"encoder.heads", std::to_string(encoder.heads)},
      {"decoder.heads", std::to_string(decoder.heads)},
      {"activation", activations.at(static_cast<std::size_t>(activation))},
      {"scale_embedding", scale_embedding ? "true" : "false"}};
  if (start_token >= 0) fields["start_token"] = std::to_string(start_token);
  return fields;
}

std::int64_t ModelConfig::parameters() const {
  const std::int64_t d = width;
  const auto in = [&](const Stack& stack, int attentions) {
    const std::int64_t attention = 4 * (d + 1) * d + 2 * d;
    const std::int64_t feed_forward = (2 * d + 1) * stack.feed_forward + 3 * d;
    return stack.layers * (attentions * attention + feed_forward) + (norm == Norm::pre ? 2 * d : 0);
  };
  return d * vocabulary + in(encoder, 1) + in(decoder, 2);
}

bool ModelConfig::uses_fused_kernels() const {
  return fused_kernels && width % (8 * encoder.heads) == 0 && width % (8 * decoder.heads) == 0;
}

Networks Networks::from_json(const std::string& text) {
  const nlohmann::json keys = nlohmann::json::parse(text);
  if (!keys.contains("members")) return {{keys.get<ModelConfig>()}};
  Networks networks{keys.at("members"),
                    {keys.at("teachers"), {}, keys.at("top_k"), keys.at("teacher_weight")}};
  for (const std::vector<char> bytes : keys.at("directories")) {
    networks.teacher.directories.emplace_back(bytes.begin(), bytes.end());
  }
  return networks;
}

std::string Networks::to_json() const {
  nlohmann::json keys{{"members", members},
                      {"teachers", teacher.members},
                      {"directories", nlohmann::json::array()},
                      {"top_k", teacher.top_k},
                      {"teacher_weight", teacher.weight}};
  // A path need not be UTF-8, as a JSON string must.
  for (const std::string& path : teacher.directories) {
    keys["directories"].push_back(std::vector<char>(path.begin(), path.end()));
  }
  return keys.dump();
}

}  // namespace lockstep::nmt

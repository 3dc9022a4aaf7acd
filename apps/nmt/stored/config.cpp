#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <ranges>

#include "apps/nmt/stored/layout.hpp"

namespace lockstep::nmt::stored {
namespace {

using nlohmann::json;

/// The first name of each is the one that is written.
constexpr std::array<std::pair<std::string_view, Activation>, 6> activations{
    {{"relu", Activation::relu},
     {"gelu", Activation::gelu},
     {"gelu_new", Activation::gelu_tanh},
     {"gelu_pytorch_tanh", Activation::gelu_tanh},
     {"swish", Activation::swish},
     {"silu", Activation::swish}}};

constexpr int largest_size = 1 << 24;

/// The id of the decoder's first input.
int start_id(const ModelConfig& config) {
  const Numbering numbering(config);
  return config.start_token < 0 ? numbering.pad : numbering.id_of(config.start_token);
}

/// The keys that we support one value of.
json fixed_keys(const ModelConfig& config) {
  json keys{{"model_type", "m2m_100"},
            {"pad_token_id", Numbering(config).pad},
            {"tie_word_embeddings", true}};
  if (config.norm == Norm::pre) return keys;
  keys.update({{"model_type", "marian"},
               {"decoder_vocab_size", config.vocabulary + 1},
               {"decoder_start_token_id", config.vocabulary},
               {"share_encoder_decoder_embeddings", true}});
  return keys;
}

/// Older configs of Marian have these too.
json retired_keys() {
  return {{"normalize_before", false},
          {"normalize_embedding", false},
          {"add_final_layer_norm", false},
          {"static_position_embeddings", true}};
}

class ConfigReader {
 public:
  explicit ConfigReader(std::string_view text) : keys_(json::parse(text, nullptr, false)) {
    if (!keys_.is_object()) throw UsageError("its config.json is not a JSON object");
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view supported) const {
    throw UsageError(fmt::format("its config has {} = {}, and only {} is supported", key,
                                 keys_.value(key, json()).dump(), supported));
  }

  void require_unless_absent(const json& values) const {
    for (const auto& [key, value] : values.items()) {
      if (get(key, value) != value) refuse(key, value.dump());
    }
  }

  [[nodiscard]] json get(const std::string& key, const json& fallback) const {
    return keys_.contains(key) && !keys_.at(key).is_null() ? keys_.at(key) : fallback;
  }

  [[nodiscard]] int whole(const std::string& key, int least, int most) const {
    const json value = get(key, {});
    if (!value.is_number_integer() || value < least || value > most) {
      refuse(key, fmt::format("a whole number from {} to {}", least, most));
    }
    return value;
  }

  [[nodiscard]] double rate(const std::string& key) const {
    const json value = get(key, 0);
    if (!value.is_number() || value < 0 || value >= 1) refuse(key, "a number from 0 to below 1");
    return value;
  }

  [[nodiscard]] Stack stack(const std::string& name, int width) const {
    const Stack sizes{.layers = whole(name + "_layers", 1, 1000),
                      .feed_forward = whole(name + "_ffn_dim", 1, largest_size),
                      .heads = whole(name + "_attention_heads", 1, width)};
    if (width % sizes.heads != 0) refuse(name + "_attention_heads", "a divisor of d_model");
    return sizes;
  }

  /// Any id but that of `<pad>`.
  [[nodiscard]] Token token(const std::string& key, const ModelConfig& model) const {
    const Numbering numbering(model);
    const int id = whole(key, 0, model.norm == Norm::pre ? model.vocabulary : model.vocabulary - 1);
    if (id == numbering.pad) refuse(key, "another id than that of <pad>");
    return numbering.token_of(id);
  }

  [[nodiscard]] Activation activation(const char* fallback) const {
    for (const auto& [name, function] : activations) {
      if (get("activation_function", fallback) == name) return function;
    }
    refuse("activation_function",
           fmt::format("one of {}", fmt::join(std::views::keys(activations), ", ")));
  }

 private:
  json keys_;
};

}  // namespace

Config Config::parse(std::string_view text) {
  const ConfigReader keys(text);
  const bool pre_norm = keys.get("model_type", {}) == "m2m_100";
  if (!pre_norm && keys.get("model_type", {}) != "marian")
    keys.refuse("model_type", R"("marian" or "m2m_100")");
  const int width = keys.whole("d_model", pre_norm ? 4 : 2, largest_size);
  if (width % 2 != 0) keys.refuse("d_model", "an even number");
  ModelConfig model{.encoder = keys.stack("encoder", width),
                    .decoder = keys.stack("decoder", width),
                    .width = width,
                    .vocabulary = keys.whole("vocab_size", 3, largest_size) - 1,
                    .activation = keys.activation(pre_norm ? "relu" : "gelu"),
                    .scale_embedding = keys.get("scale_embedding", pre_norm) == true,
                    .norm = pre_norm ? Norm::pre : Norm::post,
                    .dropout = keys.rate("dropout"),
                    .attention_dropout = keys.rate("attention_dropout"),
                    .activation_dropout = keys.rate("activation_dropout")};
  keys.require_unless_absent(fixed_keys(model));
  if (pre_norm) {
    model.start_token = keys.token("decoder_start_token_id", model);
  } else {
    keys.require_unless_absent(retired_keys());
  }
  return {model, keys.token("eos_token_id", model)};
}

std::string Config::to_json() const {
  const auto* activation = std::ranges::find(activations, model.activation,
                                             &std::pair<std::string_view, Activation>::second);
  const int end = Numbering(model).id_of(eos);
  json keys = fixed_keys(model);
  keys.update({{"architectures", {"MarianMTModel"}},
               {"is_encoder_decoder", true},
               {"d_model", model.width},
               {"vocab_size", model.vocabulary + 1},
               {"activation_function", activation->first},
               {"scale_embedding", model.scale_embedding},
               {"max_position_embeddings", max_positions},
               {"decoder_start_token_id", start_id(model)},
               {"eos_token_id", end},
               {"forced_eos_token_id", end},
               {"dropout", model.dropout},
               {"attention_dropout", model.attention_dropout},
               {"activation_dropout", model.activation_dropout}});
  if (model.norm == Norm::pre) {
    keys.erase("forced_eos_token_id");
    keys.update({{"architectures", {"M2M100ForConditionalGeneration"}},
                 {"encoder_layerdrop", 0.0},
                 {"decoder_layerdrop", 0.0}});
  }
  for (const auto& [name, stack] :
       {std::pair<std::string, Stack>("encoder", model.encoder), {"decoder", model.decoder}}) {
    keys[name + "_layers"] = stack.layers;
    keys[name + "_attention_heads"] = stack.heads;
    keys[name + "_ffn_dim"] = stack.feed_forward;
  }
  return keys.dump(2) + "\n";
}

std::string generation_config(const ModelConfig& config, const Vocabulary& vocabulary) {
  const Numbering numbering(config);
  const int end = numbering.id_of(vocabulary.eos());
  json keys{{"decoder_start_token_id", start_id(config)},
            {"pad_token_id", numbering.pad},
            {"eos_token_id", end},
            {"forced_eos_token_id", end},
            {"suppress_tokens", {numbering.pad}},
            {"max_length", max_positions}};
  const Token tag = vocabulary.tag(Side::target);
  if (tag != no_token) keys["forced_bos_token_id"] = numbering.id_of(tag);
  return keys.dump(2) + "\n";
}

}  // namespace lockstep::nmt::stored

#include "apps/nmt/shrinking.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "apps/nmt/stored/layout.hpp"

namespace lockstep::nmt {
namespace {

void keep_layers(TensorMap& weights, std::string_view stack, int before, int after) {
  const std::string layers = fmt::format("model.{}.layers.", stack);
  TensorMap kept;
  for (int layer = 0; layer < after; ++layer) {
    const int original = layer * (before - 1) / std::max(after - 1, 1);
    const std::string prefix = fmt::format("{}{}.", layers, original);
    for (auto& [name, tensor] : weights) {
      if (name.starts_with(prefix))
        kept[fmt::format("{}{}.{}", layers, layer, name.substr(prefix.size()))] = std::move(tensor);
    }
  }
  std::erase_if(weights, [&](const auto& named) { return named.first.starts_with(layers); });
  weights.merge(kept);
}

}  // namespace

void shrink(TrainedModel& model, int encoder_layers, int decoder_layers) {
  ModelConfig& config = model.config;
  // Only in the stored layout does each layer of a pre-norm model hold its own norms.
  TensorMap weights = stored::export_weights(config, std::move(model.weights));
  keep_layers(weights, "encoder", config.encoder.layers, encoder_layers);
  keep_layers(weights, "decoder", config.decoder.layers, decoder_layers);
  config.encoder.layers = encoder_layers;
  config.decoder.layers = decoder_layers;
  model.weights = stored::import_weights(config, std::move(weights));
}

}  // namespace lockstep::nmt

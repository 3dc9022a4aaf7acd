#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "apps/nmt/mean_row.hpp"
#include "apps/nmt/stored/layout.hpp"
#include "apps/nmt/stored/state_dict.hpp"

namespace lockstep::nmt::stored {
namespace {

constexpr const char* their_embedding = "model.shared.weight";
constexpr const char* their_logit_bias = "final_logits_bias";

/// It keeps `<pad>` out of Transformers' softmax, which then equals ours.
constexpr float pad_logit_bias = -100;

/// One of our tensors, and theirs that are its rows from top to bottom.
struct FusedTensor {
  std::string ours;
  std::vector<std::string> theirs;
  Shape each;
};

/// A module's weight and bias.
void list_module(const FusedTensor& module, std::vector<FusedTensor>& all) {
  for (const auto& [leaf, shape] :
       {std::pair(".weight", module.each), {".bias", {module.each[0]}}}) {
    all.push_back({module.ours + leaf, module.theirs, shape});
    for (std::string& part : all.back().theirs) part += leaf;
  }
}

/// Each of our sublayers has the norm that follows it. In a pre-norm model, Transformers counts
/// that with the next sublayer, so the same norms in the same order have names that are one place
/// apart.
void list_stack(std::string_view name, const Stack& stack, const ModelConfig& config,
                std::vector<FusedTensor>& all) {
  const int width = config.width;
  const Shape square{width, width};
  const std::vector<FusedTensor> modules{
      {"self_attention.qkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, square},
      {"self_attention.out", {"self_attn.out_proj"}, square},
      {"self_attention.norm", {"self_attn_layer_norm"}, {width}},
      {"cross_attention.q", {"encoder_attn.q_proj"}, square},
      {"cross_attention.kv", {"encoder_attn.k_proj", "encoder_attn.v_proj"}, square},
      {"cross_attention.out", {"encoder_attn.out_proj"}, square},
      {"cross_attention.norm", {"encoder_attn_layer_norm"}, {width}},
      {"feed_forward.in", {"fc1"}, {stack.feed_forward, width}},
      {"feed_forward.out", {"fc2"}, {width, stack.feed_forward}},
      {"feed_forward.norm", {"final_layer_norm"}, {width}}};
  std::string norm_before = fmt::format("{}_norm", name);
  for (int layer = 0; layer < stack.layers; ++layer) {
    for (FusedTensor module : modules) {
      if (name == "encoder" && module.ours.starts_with("cross")) continue;
      module.ours = fmt::format("{}_{}.{}", name, layer, module.ours);
      for (std::string& part : module.theirs)
        part = fmt::format("model.{}.layers.{}.{}", name, layer, part);
      if (config.norm == Norm::pre && module.ours.ends_with("norm")) norm_before.swap(module.ours);
      list_module(module, all);
    }
  }
  if (config.norm == Norm::pre)
    list_module({norm_before, {fmt::format("model.{}.layer_norm", name)}, {width}}, all);
}

std::vector<FusedTensor> layer_tensors(const ModelConfig& config) {
  std::vector<FusedTensor> all;
  list_stack("encoder", config.encoder, config, all);
  list_stack("decoder", config.decoder, config, all);
  return all;
}

HostTensor zeros(const Shape& shape) {
  return {DType::f32, shape, Bytes(byte_size(DType::f32, shape))};
}

/// The elements from `first` on, in this shape.
HostTensor part_of(const HostTensor& tensor, std::int64_t first, const Shape& shape) {
  HostTensor part = zeros(shape);
  std::memcpy(part.data.data(), &tensor.values<float>()[first], part.data.size());
  return part;
}

HostTensor joined(const std::vector<HostTensor>& parts, const Shape& shape) {
  HostTensor whole{DType::f32, shape};
  for (const HostTensor& part : parts) {
    whole.data.insert(whole.data.end(), part.data.begin(), part.data.end());
  }
  return whole;
}

/// A file may have it under any of the names that are tied together.
HostTensor take_embedding(StateDict& state, const Shape& shape) {
  std::optional<HostTensor> first;
  for (const char* name : {their_embedding, "model.encoder.embed_tokens.weight",
                           "model.decoder.embed_tokens.weight", "lm_head.weight"}) {
    std::optional<HostTensor> copy = state.take_if_there(name, shape);
    if (first && copy && copy != first) {
      throw UsageError(fmt::format(
          "its {} is not tied to its other embeddings; if it should be, remove it", name));
    }
    if (!first) first = std::move(copy);
  }
  return first ? std::move(*first) : state.take(their_embedding, shape);
}

/// Older files have the positions too. We compute them, so they must be the usual ones.
void drop_marian_positions(StateDict& state, const std::string& name, std::int64_t width) {
  if (state.rows_of(name) == 0) return;
  const HostTensor table = state.take(name, {state.rows_of(name), width});
  const std::span values = table.values<float>();
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const auto [position, column] = std::div(i, width);
    const double exponent = static_cast<double>(2 * column % width) / static_cast<double>(width);
    const double angle = static_cast<double>(position) / std::pow(10'000, exponent);
    if (std::abs(values[i] - (2 * column < width ? std::sin(angle) : std::cos(angle))) > 0.01) {
      throw UsageError(fmt::format("its {} is not Marian's table of sines and cosines", name));
    }
  }
}

void drop_positions(StateDict& state, const ModelConfig& config, std::string_view stack) {
  const std::string name = fmt::format("model.{}.embed_positions.weight", stack);
  if (config.norm == Norm::post) return drop_marian_positions(state, name, config.width);
  // Transformers, too, computes these whatever the file holds.
  state.take_if_there(name + "s", {state.rows_of(name + "s"), config.width});
}

}  // namespace

TensorMap export_weights(const ModelConfig& config, TensorMap ours) {
  StateDict state(std::move(ours));
  const auto constant = [&](const char* name, std::int64_t size) {
    return state.take_if_there(name, {size}).value_or(zeros({size}));
  };
  const std::int64_t rows = config.vocabulary;
  TensorMap theirs;
  HostTensor& table = theirs[their_embedding] = state.take(tensor::embedding, {rows, config.width});
  // M2M100 has no bias that could keep `<pad>` out of its softmax. With the mean row, its logit is
  // the mean of the others, so it is never the likeliest and has at most an even share.
  const Bytes pad =
      config.norm == Norm::pre ? mean_row(table) : constant(tensor::start, config.width).data;
  table.data.insert(table.data.begin() + Numbering(config).pad * std::ssize(pad), pad.begin(),
                    pad.end());
  ++table.shape[0];
  if (config.norm == Norm::post) {
    theirs[their_logit_bias] =
        joined({constant(tensor::logit_bias, rows), HostTensor::of<float>({pad_logit_bias})},
               {1, rows + 1});
  }
  for (const auto& [name, parts, each] : layer_tensors(config)) {
    Shape shape = each;
    shape[0] *= std::ssize(parts);
    const HostTensor stacked = state.take(name, shape);
    const std::int64_t elements = std::ssize(stacked.values<float>()) / std::ssize(parts);
    for (std::int64_t i = 0; i < std::ssize(parts); ++i) {
      theirs[parts[i]] = part_of(stacked, i * elements, each);
    }
  }
  state.require_all_taken();
  return theirs;
}

TensorMap import_weights(const ModelConfig& config, TensorMap theirs) {
  StateDict state(std::move(theirs));
  TensorMap ours;
  const auto keep_unless_zero = [&ours](const char* name, const HostTensor& constant) {
    if (std::ranges::any_of(constant.values<float>(), [](float x) { return x != 0; })) {
      ours[name] = constant;
    }
  };
  const std::int64_t rows = config.vocabulary;
  HostTensor& table = ours[tensor::embedding] = take_embedding(state, {rows + 1, config.width});
  if (config.norm == Norm::post) {
    keep_unless_zero(tensor::start, part_of(table, rows * config.width, {config.width}));
    if (const auto bias = state.take_if_there(their_logit_bias, {1, rows + 1})) {
      keep_unless_zero(tensor::logit_bias, part_of(*bias, 0, {rows}));
    }
  }
  const std::int64_t row_bytes = std::ssize(table.data) / table.shape[0]--;
  const auto pad = table.data.begin() + Numbering(config).pad * row_bytes;
  table.data.erase(pad, pad + row_bytes);

  for (const auto& [name, names, each] : layer_tensors(config)) {
    std::vector<HostTensor> parts;
    parts.reserve(names.size());
    for (const std::string& part : names) parts.push_back(state.take(part, each));
    ours[name] = joined(parts, each);
    ours[name].shape[0] *= std::ssize(parts);
  }
  for (const char* stack : {"encoder", "decoder"}) drop_positions(state, config, stack);
  state.require_all_taken();
  return ours;
}

}  // namespace lockstep::nmt::stored

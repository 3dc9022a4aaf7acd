#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

#include "apps/nmt/marian.hpp"

namespace lockstep::nmt::marian {
namespace {

constexpr const char* their_embedding = "model.shared.weight";
constexpr const char* their_logit_bias = "final_logits_bias";

/// It keeps `<pad>` out of Transformers' softmax, which then equals ours.
constexpr float pad_logit_bias = -100;

/// One of our tensors, and Marian's that are its rows from top to bottom.
struct FusedTensor {
  std::string ours;
  std::vector<std::string> theirs;
  Shape each;
};

void list_layers(std::string_view name, const Stack& stack, int width,
                 std::vector<FusedTensor>& all) {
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
  for (int layer = 0; layer < stack.layers; ++layer) {
    for (const auto& [ours, theirs, weight] : modules) {
      if (name == "encoder" && ours.starts_with("cross")) continue;
      for (const auto& [leaf, shape] : {std::pair("weight", weight), {"bias", {weight[0]}}}) {
        all.push_back({fmt::format("{}_{}.{}.{}", name, layer, ours, leaf), {}, shape});
        for (const std::string& part : theirs) {
          all.back().theirs.push_back(
              fmt::format("model.{}.layers.{}.{}.{}", name, layer, part, leaf));
        }
      }
    }
  }
}

std::vector<FusedTensor> layer_tensors(const ModelConfig& config) {
  std::vector<FusedTensor> all;
  list_layers("encoder", config.encoder, config.width, all);
  list_layers("decoder", config.decoder, config.width, all);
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

float from_half(DType type, std::uint32_t bits) {
  if (type == DType::bf16) return std::bit_cast<float>(bits << 16);
  const std::uint32_t sign = (bits & 0x8000) << 16;
  if ((bits & 0x7c00) == 0x7c00) return NAN;
  // The same bits as a float's are too small by the difference of the two exponents' biases.
  return std::bit_cast<float>(sign | (bits & 0x7fff) << 13) * 0x1p112F;
}

HostTensor widened(const HostTensor& half) {
  std::vector<std::uint16_t> bits(half.data.size() / 2);
  std::memcpy(bits.data(), half.data.data(), half.data.size());
  std::vector<float> values(bits.size());
  std::ranges::transform(bits, values.begin(), std::bind_front(from_half, half.dtype));
  return joined({HostTensor::of(values)}, half.shape);
}

/// Tensors, each of which is to be taken once, in the shape that the config asks for.
class StateDict {
 public:
  explicit StateDict(TensorMap tensors) : left_(std::move(tensors)) {}

  std::optional<HostTensor> take_if_there(const std::string& name, const Shape& shape) {
    auto entry = left_.extract(name);
    if (!entry) return std::nullopt;
    HostTensor& tensor = entry.mapped();
    if (tensor.shape != shape) {
      throw UsageError(fmt::format("its {} has the shape [{}], but its config asks for [{}]", name,
                                   fmt::join(tensor.shape, ", "), fmt::join(shape, ", ")));
    }
    if (tensor.dtype == DType::f16 || tensor.dtype == DType::bf16) tensor = widened(tensor);
    if (tensor.dtype != DType::f32) {
      throw UsageError(fmt::format("its {} is not F32, F16 or BF16; save it unquantized", name));
    }
    if (!std::ranges::all_of(tensor.values<float>(), [](float x) { return std::isfinite(x); })) {
      throw UsageError(fmt::format("its {} holds a NaN or an infinity", name));
    }
    return std::move(tensor);
  }

  HostTensor take(const std::string& name, const Shape& shape) {
    std::optional<HostTensor> tensor = take_if_there(name, shape);
    if (!tensor) throw UsageError(fmt::format("it has no tensor '{}'", name));
    return std::move(*tensor);
  }

  /// A file may have it under any of the names that are tied together.
  HostTensor take_embedding(const Shape& shape) {
    std::optional<HostTensor> first;
    for (const char* name : {their_embedding, "model.encoder.embed_tokens.weight",
                             "model.decoder.embed_tokens.weight", "lm_head.weight"}) {
      std::optional<HostTensor> copy = take_if_there(name, shape);
      if (first && copy && copy != first) {
        throw UsageError(fmt::format(
            "its {} is not tied to its other embeddings; if it should be, remove it", name));
      }
      if (!first) first = std::move(copy);
    }
    return first ? std::move(*first) : take(their_embedding, shape);
  }

  /// Older files have the positions too. We compute them, so they must be the usual ones.
  void drop_positions(const std::string& name, std::int64_t width) {
    if (!left_.contains(name) || left_[name].shape.empty()) return;
    const HostTensor table = take(name, {left_[name].shape[0], width});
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

  void require_all_taken() const {
    if (left_.empty()) return;
    throw UsageError(fmt::format("its config has no place for '{}'", left_.begin()->first));
  }

 private:
  TensorMap left_;
};

}  // namespace

TensorMap export_weights(const ModelConfig& config, TensorMap ours) {
  StateDict state(std::move(ours));
  const auto constant = [&](const char* name, std::int64_t size) {
    return state.take_if_there(name, {size}).value_or(zeros({size}));
  };
  const std::int64_t pad = config.vocabulary;
  TensorMap theirs;
  theirs[their_embedding] =
      joined({state.take(embedding, {pad, config.width}), constant(start, config.width)},
             {pad + 1, config.width});
  theirs[their_logit_bias] =
      joined({constant(logit_bias, pad), HostTensor::of<float>({pad_logit_bias})}, {1, pad + 1});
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
  const std::int64_t pad = config.vocabulary;
  const HostTensor table = state.take_embedding({pad + 1, config.width});
  ours[embedding] = part_of(table, 0, {pad, config.width});
  keep_unless_zero(start, part_of(table, pad * config.width, {config.width}));
  if (const auto bias = state.take_if_there(their_logit_bias, {1, pad + 1})) {
    keep_unless_zero(logit_bias, part_of(*bias, 0, {pad}));
  }

  for (const auto& [name, names, each] : layer_tensors(config)) {
    std::vector<HostTensor> parts;
    parts.reserve(names.size());
    for (const std::string& part : names) parts.push_back(state.take(part, each));
    ours[name] = joined(parts, each);
    ours[name].shape[0] *= std::ssize(parts);
  }
  state.drop_positions("model.encoder.embed_positions.weight", config.width);
  state.drop_positions("model.decoder.embed_positions.weight", config.width);
  state.require_all_taken();
  return ours;
}

}  // namespace lockstep::nmt::marian

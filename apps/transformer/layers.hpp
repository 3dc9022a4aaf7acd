#pragma once

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <torch/nn/module.h>

#include <cmath>
#include <memory>

#include "apps/nmt/model_config.hpp"
#include "apps/transformer/initial_values.hpp"
#include "apps/transformer/kernels/kernels.hpp"
#include "lockstep/random.hpp"

/// The sublayers of a Transformer, on packed rows. Each ends with a norm, and the two kinds of
/// model differ only in whether the next one's residual is what leaves that norm or what enters it.
namespace lockstep::transformer {

using ::torch::nn::Module;

/// The type that autocast would give the input of a matrix product.
inline at::ScalarType product_type(const at::Tensor& x) {
  const at::DeviceType device = x.device().type();
  return at::autocast::is_autocast_enabled(device) ? at::autocast::get_autocast_dtype(device)
                                                   : at::kFloat;
}

/// What the layers share in one forward pass.
class Pass {
 public:
  struct Rates {
    double dropout = 0;
    double attention = 0;
    double activation = 0;
  };

  /// The products are in `type`.
  Pass(const Kernels& kernels, at::ScalarType type, Rates rates, RandomKey key)
      : kernels_(kernels), type_(kernels.tensor_type(type)), rates_(rates), key_(key) {}

  [[nodiscard]] const Kernels& kernels() const { return kernels_; }

  /// `x` as the kernels take the input of a product.
  [[nodiscard]] at::Tensor operand(const at::Tensor& x) const {
    return x.scalar_type() == type_ ? x : x.to(type_);
  }
  [[nodiscard]] at::Tensor operand(const Hidden& x) const {
    return x.rounded.defined() ? x.rounded : operand(x.exact);
  }

  Hidden embed(const InputLayer& layer, const InputTokens& input) {
    return kernels_.embed(layer, input, next_mask(rates_.dropout), type_);
  }

  [[nodiscard]] at::Tensor linear(const Hidden& x, const Affine& layer,
                                  bool rectified = false) const {
    return x.normal.defined() ? kernels_.linear_after_norm(x, layer, rectified)
                              : kernels_.linear(operand(x), layer, rectified);
  }

  at::Tensor drop_activations(const at::Tensor& x) {
    return rates_.activation == 0 ? x : kernels_.dropout(x, next_mask(rates_.activation));
  }

  at::Tensor attention(const AttentionInput& input, const AttentionPattern& pattern) {
    return kernels_.attention(input, pattern, next_mask(rates_.attention));
  }

  Hidden add_and_norm(const at::Tensor& x, const Affine& out, const Hidden& input,
                      const Affine& norm) {
    return kernels_.add_and_norm(operand(x), out, next_mask(rates_.dropout), input, norm);
  }

 private:
  DropoutMask next_mask(double rate) {
    return rate == 0 ? DropoutMask() : DropoutMask(rate, key_.child(masks_++).bits);
  }

  const Kernels& kernels_;
  at::ScalarType type_;
  Rates rates_;
  RandomKey key_;
  std::uint64_t masks_ = 0;
};

/// The weights start uniform, with a variance of 1 / (3 * inputs), as LibTorch's own do. That is
/// less than Xavier's, so each sublayer starts small beside its residual, which a post-norm stack
/// needs to learn quickly.
struct Linear : Module, Affine {
  Linear(std::int64_t inputs, std::int64_t outputs, bool blank) {
    const double bound = 1 / std::sqrt(static_cast<double>(inputs));
    weight = register_parameter(
        "weight", blank ? at::empty({outputs, inputs}) : uniform_weights({outputs, inputs}, bound));
    bias = register_parameter("bias", at::zeros(outputs));
  }
};

struct LayerNorm : Module, Affine {
  explicit LayerNorm(std::int64_t width) {
    weight = register_parameter("weight", at::ones(width));
    bias = register_parameter("bias", at::zeros(width));
  }
};

/// A module that builds its children in its member initializers.
struct Composite : Module {
  template <class Child, class... Arguments>
  Child& add(const std::string& name, Arguments... arguments) {
    return *register_module(name, std::make_shared<Child>(arguments...));
  }
};

struct SelfAttention : Composite {
  SelfAttention(std::int64_t width, bool blank)
      : qkv(add<Linear>("qkv", width, 3 * width, blank)),
        out(add<Linear>("out", width, width, blank)),
        norm(add<LayerNorm>("norm", width)) {}

  Hidden operator()(const Hidden& x, const AttentionPattern& pattern, Pass& pass) const {
    return pass.add_and_norm(pass.attention({pass.linear(x, qkv)}, pattern), out, x, norm);
  }

  /// For one new token in each row. `cache` holds the keys and values of each row's tokens,
  /// `[rows, tokens, 2 * width]`. The last, those of the new token, are written here.
  Hidden operator()(const Hidden& x, const at::Tensor& cache, const AttentionPattern& pattern,
                    Pass& pass) const {
    const std::vector<at::Tensor> parts =
        pass.linear(x, qkv).split_with_sizes({cache.size(2) / 2, cache.size(2)}, 1);
    cache.select(1, -1).copy_(parts[1]);
    return pass.add_and_norm(pass.attention({parts[0], cache.flatten(0, 1)}, pattern), out, x,
                             norm);
  }

  Linear& qkv;
  Linear& out;
  LayerNorm& norm;
};

struct CrossAttention : Composite {
  CrossAttention(std::int64_t width, bool blank)
      : q(add<Linear>("q", width, width, blank)),
        kv(add<Linear>("kv", width, 2 * width, blank)),
        out(add<Linear>("out", width, width, blank)),
        norm(add<LayerNorm>("norm", width)) {}

  /// `memory` is `kv` of the encoder's output.
  Hidden operator()(const Hidden& x, const at::Tensor& memory, const AttentionPattern& pattern,
                    Pass& pass) const {
    return pass.add_and_norm(pass.attention({pass.linear(x, q), memory}, pattern), out, x, norm);
  }

  Linear& q;
  Linear& kv;
  Linear& out;
  LayerNorm& norm;
};

struct FeedForward : Composite {
  FeedForward(const nmt::ModelConfig& config, std::int64_t inner)
      : in(add<Linear>("in", config.width, inner, config.blank)),
        out(add<Linear>("out", inner, config.width, config.blank)),
        norm(add<LayerNorm>("norm", config.width)),
        activation(config.activation) {}

  Hidden operator()(const Hidden& x, Pass& pass) const {
    return pass.add_and_norm(pass.drop_activations(activated(x, pass)), out, x, norm);
  }

  [[nodiscard]] at::Tensor activated(const Hidden& x, const Pass& pass) const {
    if (activation == nmt::Activation::relu) return pass.linear(x, in, /*rectified=*/true);
    const Activation smooth = activation == nmt::Activation::swish  ? Activation::swish
                              : activation == nmt::Activation::gelu ? Activation::gelu
                                                                    : Activation::gelu_tanh;
    return pass.kernels().activate(pass.linear(x, in), smooth);
  }

  /// Also that of the whole layer. To await it costs less than to list all of the layer's.
  [[nodiscard]] const at::Tensor& last_parameter() const { return norm.bias; }

  Linear& in;
  Linear& out;
  LayerNorm& norm;
  nmt::Activation activation;
};

struct EncoderLayer : Composite {
  explicit EncoderLayer(const nmt::ModelConfig& config)
      : self_attention(add<SelfAttention>("self_attention", config.width, config.blank)),
        feed_forward(add<FeedForward>("feed_forward", config, config.encoder.feed_forward)) {}

  SelfAttention& self_attention;
  FeedForward& feed_forward;
};

struct DecoderLayer : Composite {
  explicit DecoderLayer(const nmt::ModelConfig& config)
      : self_attention(add<SelfAttention>("self_attention", config.width, config.blank)),
        cross_attention(add<CrossAttention>("cross_attention", config.width, config.blank)),
        feed_forward(add<FeedForward>("feed_forward", config, config.decoder.feed_forward)) {}

  SelfAttention& self_attention;
  CrossAttention& cross_attention;
  FeedForward& feed_forward;
};

}  // namespace lockstep::transformer

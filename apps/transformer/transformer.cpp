#include "apps/transformer/transformer.hpp"

#include <numeric>

#include "apps/nmt/marian.hpp"

namespace lockstep::transformer {
namespace {

static_assert(nmt::max_positions <= attention_mask_stride);

template <class T>
std::span<const T> values_of(const at::Tensor& list) {
  TORCH_CHECK(list.is_cpu() && list.is_contiguous(), "a batch must be dense and on the host");
  return {list.const_data_ptr<T>(), static_cast<std::size_t>(list.numel())};
}

Offsets offsets_of(const at::Tensor& lengths) {
  const std::span values = values_of<std::int64_t>(lengths);
  Offsets offsets(values.size() + 1);
  std::partial_sum(values.begin(), values.end(), offsets.begin() + 1);
  return offsets;
}

std::vector<int> tokens_of(const at::Tensor& list) {
  const at::Tensor tokens = list.to(at::kInt);
  const std::span values = values_of<int>(tokens);
  return {values.begin(), values.end()};
}

std::vector<int> positions_in(const Offsets& offsets) {
  std::vector<int> positions(offsets.back());
  for (std::size_t i = 0; i + 1 < offsets.size(); ++i) {
    std::iota(positions.begin() + offsets[i], positions.begin() + offsets[i + 1], 0);
  }
  return positions;
}

/// The decoder's input: at each position, the token before it.
InputTokens previous_tokens(const at::Tensor& target, const Offsets& offsets) {
  const std::vector tokens = tokens_of(target);
  InputTokens input{std::vector(tokens.size(), InputTokens::start), positions_in(offsets)};
  for (std::size_t i = 1; i < tokens.size(); ++i) {
    if (input.positions.at(i) > 0) input.tokens[i] = tokens[i - 1];
  }
  return input;
}

}  // namespace

Transformer::Transformer(const nmt::ModelConfig& config, const Kernels* kernels)
    : config_(config),
      kernels_(kernels),
      embedding_(register_parameter("embedding", normal_weights({config.vocabulary, config.width},
                                                                1 / std::sqrt(config.width)))),
      sinusoids_(sinusoids(nmt::max_positions, config.width)) {
  if (config.has_logit_bias) {
    logit_bias_ = register_buffer(nmt::marian::logit_bias, at::zeros(config.vocabulary));
  }
  if (config.has_start) start_ = register_buffer(nmt::marian::start, at::zeros(config.width));
  for (int i = 0; i < config.encoder.layers; ++i) {
    encoder_.push_back(&add<EncoderLayer>("encoder_" + std::to_string(i), config));
  }
  for (int i = 0; i < config.decoder.layers; ++i) {
    decoder_.push_back(&add<DecoderLayer>("decoder_" + std::to_string(i), config));
  }
}

torch::Loss Transformer::loss(const torch::Tensors& batch, RandomKey key) {
  const at::Tensor labels = torch::upload(batch.at("target").to(at::kLong), embedding_.device());
  Pass pass = start_pass(key);
  const at::Tensor hidden = pass.operand(decode(batch, pass));
  const Losses losses =
      pass.kernels().output_loss(hidden, output_layer(), labels, config_.label_smoothing);
  const at::Tensor sentences = at::scalar_tensor(batch.at("target_lengths").size(0), at::kLong);
  return {losses.smoothed, labels.size(0), {{"nll", losses.nll}, {"sentences", sentences}}};
}

at::Tensor Transformer::score(const torch::Tensors& batch) {
  const at::Tensor labels = torch::upload(batch.at("target").to(at::kLong), embedding_.device());
  Pass pass = start_pass({});
  return pass.kernels().score(pass.operand(decode(batch, pass)), output_layer(), labels);
}

Hidden Transformer::decode(const torch::Tensors& batch, Pass& pass) {
  const Offsets sources = offsets_of(batch.at("source_lengths"));
  const Offsets targets = offsets_of(batch.at("target_lengths"));
  const AttentionPattern to_past{targets, targets, config_.decoder.heads, true};
  const AttentionPattern to_source{targets, sources, config_.decoder.heads, false};

  const Hidden encoded = encode(tokens_of(batch.at("source")), sources, pass);
  Hidden x = embed(previous_tokens(batch.at("target"), targets), pass);
  for (const DecoderLayer* layer : decoder_) {
    torch::await_weights(layer->feed_forward.last_parameter());
    x = layer->self_attention(x, to_past, pass);
    x = layer->cross_attention(x, pass.linear(encoded, layer->cross_attention.kv), to_source, pass);
    x = layer->feed_forward(x, pass);
  }
  return x;
}

Pass Transformer::start_pass(RandomKey key) const {
  const Pass::Rates rates{config_.dropout, config_.attention_dropout, config_.activation_dropout};
  return {kernels(), product_type(embedding_), is_training() ? rates : Pass::Rates(), key};
}

const Kernels& Transformer::kernels() const {
  if (kernels_ != nullptr) return *kernels_;
  if (!config_.uses_fused_kernels()) return reference_kernels();
  return embedding_.is_cpu() ? fused_cpu_kernels(product_type(embedding_)) : fused_gpu_kernels();
}

Hidden Transformer::encode(std::vector<int> tokens, const Offsets& offsets, Pass& pass) {
  const AttentionPattern to_all{offsets, offsets, config_.encoder.heads, false};
  torch::await_weights(embedding_);
  Hidden x = embed({std::move(tokens), positions_in(offsets)}, pass);
  for (const EncoderLayer* layer : encoder_) {
    torch::await_weights(layer->feed_forward.last_parameter());
    x = layer->feed_forward(layer->self_attention(x, to_all, pass), pass);
  }
  return x;
}

Hidden Transformer::embed(const InputTokens& input, Pass& pass) {
  sinusoids_ = sinusoids_.to(embedding_.device());
  const double scale = config_.scale_embedding ? std::sqrt(config_.width) : 1;
  return pass.embed({embedding_, sinusoids_, scale, start_}, input);
}

}  // namespace lockstep::transformer

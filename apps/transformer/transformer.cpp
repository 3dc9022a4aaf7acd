#include "apps/transformer/transformer.hpp"

#include <algorithm>
#include <numeric>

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

at::Tensor first_embedding(const nmt::ModelConfig& config) {
  if (config.blank) return at::empty({config.vocabulary, config.width});
  return normal_weights({config.vocabulary, config.width}, 1 / std::sqrt(config.width));
}

torch::Tensors doubled(torch::Tensors batch) {
  for (auto& [name, list] : batch) list = at::cat({list, list});
  return batch;
}

}  // namespace

at::Tensor labels_of(const torch::Tensors& batch, at::Device device) {
  return torch::upload(batch.at("target").to(at::kLong), device);
}

Transformer::Transformer(const nmt::ModelConfig& config, const Kernels* kernels)
    : config_(config),
      kernels_(kernels),
      embedding_(register_parameter(nmt::tensor::embedding, first_embedding(config))),
      sinusoids_((config.norm == nmt::Norm::pre ? m2m100_sinusoids : sinusoids)(nmt::max_positions,
                                                                                config.width)) {
  if (config.has_logit_bias) {
    logit_bias_ = register_buffer(nmt::tensor::logit_bias, at::zeros(config.vocabulary));
  }
  if (config.has_start) start_ = register_buffer(nmt::tensor::start, at::zeros(config.width));
  if (config.norm == nmt::Norm::pre) encoder_norm_ = &add<LayerNorm>("encoder_norm", config.width);
  for (int i = 0; i < config.encoder.layers; ++i) {
    encoder_.push_back(&add<EncoderLayer>("encoder_" + std::to_string(i), config));
  }
  if (config.norm == nmt::Norm::pre) decoder_norm_ = &add<LayerNorm>("decoder_norm", config.width);
  for (int i = 0; i < config.decoder.layers; ++i) {
    decoder_.push_back(&add<DecoderLayer>("decoder_" + std::to_string(i), config));
  }
}

torch::Loss Transformer::loss(const torch::Tensors& batch, RandomKey key,
                              const BestClasses& teacher, double teacher_weight) {
  const Targets targets{labels_of(batch, embedding_.device()), config_.label_smoothing,
                        is_training() ? config_.rdrop_alpha / 2 : 0, teacher_weight, teacher};
  const bool twice = targets.passes() == 2;
  Pass pass = start_pass(key);
  // The second pass is a copy within the batch, whose rows get other dropout masks.
  at::Tensor hidden = pass.operand(decode(twice ? doubled(batch) : batch, pass));
  if (twice) hidden = hidden.unflatten(0, {2, -1}).transpose(0, 1).contiguous().flatten(0, 1);
  Losses losses = pass.kernels().output_loss(hidden, output_layer(), targets);
  if (twice) losses = {losses.smoothed * 0.5, losses.nll * 0.5};
  const at::Tensor sentences = at::scalar_tensor(batch.at("target_lengths").size(0), at::kLong);
  return {losses.smoothed, targets.labels.size(0), {{"nll", losses.nll}, {"sentences", sentences}}};
}

at::Tensor Transformer::states(const torch::Tensors& batch) {
  Pass pass = start_pass({});
  return pass.operand(decode(batch, pass));
}

Hidden Transformer::decode(const torch::Tensors& batch, Pass& pass) {
  const Offsets sources = offsets_of(batch.at("source_lengths"));
  const Offsets targets = offsets_of(batch.at("target_lengths"));
  const AttentionPattern to_past{targets, targets, config_.decoder.heads, true};
  const AttentionPattern to_source{targets, sources, config_.decoder.heads, false};

  const Hidden encoded = encode(tokens_of(batch.at("source")), sources, pass);
  Hidden x = embed_targets(previous_tokens(batch.at("target"), targets), pass);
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
  Hidden x = embed({std::move(tokens), positions_in(offsets)}, encoder_norm_, pass);
  for (const EncoderLayer* layer : encoder_) {
    torch::await_weights(layer->feed_forward.last_parameter());
    x = layer->feed_forward(layer->self_attention(x, to_all, pass), pass);
  }
  return x;
}

Hidden Transformer::embed_targets(InputTokens input, Pass& pass) {
  if (config_.start_token >= 0)
    std::ranges::replace(input.tokens, InputTokens::start, config_.start_token);
  return embed(input, decoder_norm_, pass);
}

Hidden Transformer::embed(const InputTokens& input, const LayerNorm* norm, Pass& pass) {
  sinusoids_ = sinusoids_.to(embedding_.device());
  const double scale = config_.scale_embedding ? std::sqrt(config_.width) : 1;
  Hidden x = pass.embed({embedding_, sinusoids_, scale, start_}, input);
  if (norm == nullptr) return x;
  torch::await_weights(norm->bias);
  return pass.kernels().layer_norm(x.exact, *norm);
}

}  // namespace lockstep::transformer

#pragma once

#include <vector>

#include "apps/nmt/model_config.hpp"
#include "apps/transformer/layers.hpp"
#include "lockstep/torch.hpp"

namespace lockstep::transformer {

/// A batch's target tokens, as `Targets` has them.
at::Tensor labels_of(const torch::Tensors& batch, at::Device device);

/// The translation model. Its tokens are packed: a batch is `[total tokens, width]`, with offsets
/// and without padding.
class Transformer : public Composite {
 public:
  /// Without `kernels`, it takes those that its config and its device call for.
  explicit Transformer(const nmt::ModelConfig& config, const Kernels* kernels = nullptr);

  /// On a batch of `nmt::CorpusBatches`, which is on the host. A teacher has a row for each target
  /// token. R-Drop applies only in training mode.
  torch::Loss loss(const torch::Tensors& batch, RandomKey key, const BestClasses& teacher = {},
                   double teacher_weight = 0);

  /// On the same: what the output layer reads before each target token.
  at::Tensor states(const torch::Tensors& batch);

  // The parts of `loss`, which a decoder uses a token at a time.

  [[nodiscard]] const Kernels& kernels() const;
  Hidden encode(std::vector<int> tokens, const Offsets& offsets, Pass& pass);
  Hidden embed_targets(InputTokens input, Pass& pass);

  [[nodiscard]] const nmt::ModelConfig& config() const { return config_; }
  [[nodiscard]] OutputLayer output_layer() const { return {embedding_, logit_bias_}; }
  [[nodiscard]] const std::vector<const DecoderLayer*>& decoder() const { return decoder_; }

 private:
  [[nodiscard]] Pass start_pass(RandomKey key) const;
  /// The decoder's last state before each target token.
  Hidden decode(const torch::Tensors& batch, Pass& pass);
  Hidden embed(const InputTokens& input, const LayerNorm* norm, Pass& pass);

  nmt::ModelConfig config_;
  const Kernels* kernels_;
  at::Tensor embedding_;
  at::Tensor logit_bias_;  ///< This and the next may be undefined.
  at::Tensor start_;
  at::Tensor sinusoids_;  ///< A constant, so no buffer: those are saved and copied for each batch.
  const LayerNorm* encoder_norm_ = nullptr;  ///< A pre-norm stack begins with one.
  const LayerNorm* decoder_norm_ = nullptr;
  std::vector<const EncoderLayer*> encoder_;
  std::vector<const DecoderLayer*> decoder_;
};

}  // namespace lockstep::transformer

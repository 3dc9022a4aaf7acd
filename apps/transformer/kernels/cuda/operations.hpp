#pragma once

#include "apps/transformer/kernels/cuda/device/product.hpp"
#include "apps/transformer/kernels/kernels.hpp"

/// The GPU's differentiable operations, as `Kernels` describes them. They run on the current
/// device.
namespace lockstep::transformer::gpu {

Hidden embed(const InputLayer& layer, const InputTokens& input, DropoutMask mask,
             at::ScalarType type);

/// For a layer whose outputs are a multiple of `cuda::wide`.
at::Tensor linear(const at::Tensor& x, const Affine& layer, bool rectified);

/// For a width that is a multiple of `cuda::wide`, and at most `cuda::widest_norm`.
Hidden add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask, const Hidden& input,
                    const Affine& norm);

at::Tensor linear_of_any_width(const at::Tensor& x, const Affine& layer, bool rectified);
at::Tensor layer_norm(const at::Tensor& x, const Affine& norm);

/// dropout(x) + residual, in 32 bits. The residual may be undefined.
at::Tensor dropout_add(const at::Tensor& x, DropoutMask mask, const at::Tensor& residual = {});

Losses output_loss(const at::Tensor& hidden, const OutputLayer& layer, const Targets& targets);
BestClasses best_classes(const at::Tensor& hidden, const OutputLayer& layer, std::int64_t count);

/// In 32 bits. In half precision, many of the likeliest classes would tie.
at::Tensor exact_logits(const at::Tensor& hidden, const OutputLayer& layer);

enum class AttentionKernel : std::uint8_t { plain, mma, flash };

/// The fastest that a GPU of this compute capability has for these sentences.
AttentionKernel choose_attention(int capability, at::ScalarType type, std::int64_t head_width,
                                 const AttentionPattern& pattern);

at::Tensor attention(AttentionKernel kernel, const AttentionInput& input,
                     const AttentionPattern& pattern, DropoutMask mask);

}  // namespace lockstep::transformer::gpu

#pragma once

#include "apps/transformer/kernels/cuda/device/product.hpp"
#include "apps/transformer/kernels/kernels.hpp"

/// The GPU's differentiable operations, as `Kernels` describes them. They run on the current
/// device, and their widths must be multiples of `cuda::wide`.
namespace lockstep::transformer::gpu {

Hidden embed(const InputLayer& layer, const InputTokens& input, DropoutMask mask,
             at::ScalarType type);

at::Tensor linear(const at::Tensor& x, const Affine& layer, bool rectified);

/// For a width of at most `cuda::widest_norm`.
Hidden add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask,
                    const at::Tensor& residual, const Affine& norm);

enum class AttentionKernel : std::uint8_t { plain, mma, flash };

/// The fastest that a GPU of this compute capability has for these sentences.
AttentionKernel choose_attention(int capability, at::ScalarType type, std::int64_t head_width,
                                 const AttentionPattern& pattern);

at::Tensor attention(AttentionKernel kernel, const AttentionInput& input,
                     const AttentionPattern& pattern, DropoutMask mask);

}  // namespace lockstep::transformer::gpu

#pragma once

#include "apps/transformer/kernels/cpu/products/multiplier.hpp"
#include "apps/transformer/kernels/kernels.hpp"

/// The CPU's own forms of `Kernels`' operations. All their tensors are in 32 bits. A multiplier
/// must last until the backward pass is over.
namespace lockstep::transformer::cpu {

at::Tensor embed(const InputLayer& layer, const InputTokens& input);
at::Tensor activate(const at::Tensor& x, Activation activation);
at::Tensor dropout(const at::Tensor& x, DropoutMask mask);
at::Tensor attention(const AttentionInput& input, const AttentionPattern& pattern,
                     DropoutMask mask);

at::Tensor linear(const Multiplier& multiplier, const Hidden& x, const Affine& layer,
                  bool rectified);
Hidden add_and_norm(const Multiplier& multiplier, const at::Tensor& x, const Affine& out,
                    DropoutMask mask, const Hidden& input, const Affine& norm);
Hidden layer_norm(const at::Tensor& x, const Affine& norm);

Losses output_loss(const Multiplier& multiplier, const at::Tensor& hidden, const OutputLayer& layer,
                   const Targets& targets);
at::Tensor score(const Multiplier& multiplier, const at::Tensor& hidden, const OutputLayer& layer,
                 const at::Tensor& labels);
BestClasses best_classes(const Multiplier& multiplier, const at::Tensor& hidden,
                         const OutputLayer& layer, std::int64_t count);
BestClasses draw_classes(const Multiplier& multiplier, const at::Tensor& hidden,
                         const OutputLayer& layer, const Draw& draw,
                         std::span<const double> uniforms);

inline simd::Rows rows_of(const at::Tensor& matrix) {
  TORCH_CHECK(matrix.is_cpu() && matrix.dim() == 2 && matrix.stride(1) == 1,
              "the fused kernels need CPU matrices with dense rows");
  return {matrix.data_ptr<float>(), matrix.stride(0)};
}

inline simd::Matrix matrix_of(const at::Tensor& matrix) {
  return {rows_of(matrix), matrix.size(0), matrix.size(1)};
}

/// The fewest elements that are worth a thread of their own.
inline constexpr std::int64_t least_elements = 1 << 14;

}  // namespace lockstep::transformer::cpu

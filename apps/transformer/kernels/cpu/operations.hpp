#pragma once

#include "apps/transformer/kernels/cpu/simd/simd.hpp"
#include "apps/transformer/kernels/kernels.hpp"

/// The CPU's own forms of `Kernels`' operations. All their tensors are in 32 bits.
namespace lockstep::transformer::cpu {

/// The rows of a table, which may be in any type.
at::Tensor look_up(const at::Tensor& table, const at::Tensor& tokens);

at::Tensor linear(const at::Tensor& x, const Affine& layer, bool rectified);
at::Tensor add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask,
                        const at::Tensor& residual, const Affine& norm);
at::Tensor attention(const AttentionInput& input, const AttentionPattern& pattern,
                     DropoutMask mask);

/// output = kept * output + a * b. Each of `a` and `b` has dense rows or dense columns.
void multiply(const at::Tensor& a, const at::Tensor& b, const at::Tensor& output, float kept = 0);

inline simd::Rows rows_of(const at::Tensor& matrix) {
  TORCH_CHECK(matrix.is_cpu() && matrix.dim() == 2 && matrix.stride(1) == 1,
              "the fused kernels need CPU matrices with dense rows");
  return {matrix.data_ptr<float>(), matrix.stride(0)};
}

}  // namespace lockstep::transformer::cpu

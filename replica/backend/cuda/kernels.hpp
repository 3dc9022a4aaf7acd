#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "replica/backend/arithmetic.hpp"
#include "replica/backend/encoding.hpp"
#include "replica/backend/step_work.hpp"

/// The launches of the GPU's fused kernels. nvcc reads this file as C++17.
namespace lockstep::replica::cuda {

// NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot index std::array.

/// A `TreeSum` as a kernel argument, which must stay under 4 KiB.
struct SumArguments {
  static constexpr std::size_t max_terms = 240;

  Term terms[max_terms];
  int term_count;
  float* output;
  double* block_norms;
  Probe probe;
};

/// A `Blend`, under the same limit.
struct BlendArguments {
  static constexpr std::size_t max_operands = 128;

  Operand operands[max_operands];
  int operand_count;
  BlendOutput output;
};

// NOLINTEND(modernize-avoid-c-arrays)

cudaError_t launch_sum(const SumArguments& arguments, std::size_t count, cudaStream_t stream);

cudaError_t launch_blend(const BlendArguments& arguments, std::size_t count, cudaStream_t stream);

/// For each kind of `OptimizerStep`.
template <class Step>
cudaError_t launch_step(const Step& step, const StepWork& work, cudaStream_t stream);

}  // namespace lockstep::replica::cuda

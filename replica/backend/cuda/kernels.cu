// One thread block takes one block of the flat buffer, so that its norm is added in one order, with
// no atomics, wherever the shard borders fall.

#include <cuda_runtime.h>

#include "replica/backend/cuda/kernels.hpp"

namespace lockstep::replica::cuda {
namespace {

/// Each takes four neighbouring elements.
constexpr unsigned threads = block_quarter;
/// In a blend each takes eight, which are 16 bytes in half precision.
constexpr unsigned blend_threads = block_size / 8;

/// Neighbouring elements, which a GPU moves up to 16 bytes at a time.
template <class T, std::size_t Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Pack {
  __device__ static Pack load(const void* array, std::size_t first) {
    return static_cast<const Pack*>(array)[first / Count];
  }
  __device__ void store(void* array, std::size_t first) const {
    static_cast<Pack*>(array)[first / Count] = *this;
  }

  T at[Count];
};

using Quad = Pack<float, 4>;

__device__ Quad operator+(const Quad& left, Quad right) {
  for (std::size_t k = 0; k < 4; ++k) right.at[k] = left.at[k] + right.at[k];
  return right;
}

/// In the order that the CPU keeps to. All threads of the block call it alike.
__device__ void add_by_halving(double* norm, double squares) {
  __shared__ double sums[threads];
  sums[threadIdx.x] = squares;
  for (unsigned half = threads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) *norm = sums[0];
  // The next norm uses the same memory.
  __syncthreads();
}

__global__ void __launch_bounds__(threads) sum_kernel(const __grid_constant__ SumArguments sum) {
  const std::size_t first = blockIdx.x * block_size + std::size_t{4} * threadIdx.x;
  const auto probe = [&](int at, const Quad& values) {
    if (at == Probe::nowhere) return;
    const Quad scales = Quad::load(sum.probe.scales, first);
    add_by_halving(sum.probe.norms + at + blockIdx.x, sum_of_scaled_squares(values.at, scales.at));
  };
  // The top of the stack stays in registers, so a chain of additions never touches the rest.
  Quad below[max_stack_depth];
  Quad top{};
  int depth = 0;
  for (int i = 0; i < sum.term_count; ++i) {
    const Term& term = sum.terms[i];
    const Quad next = Quad::load(term.values, first);
    probe(term.probed_at, next);
    if (term.adds == 0 && i > 0) below[depth++] = top;
    top = term.adds == 0 ? next : top + next;
    for (int done = 1; done < term.adds; ++done) top = below[--depth] + top;
  }
  top.store(sum.output, first);
  if (sum.block_norms != nullptr) {
    add_by_halving(sum.block_norms + blockIdx.x, sum_of_squares(top.at));
  }
  probe(sum.probe.output_at, top);
}

__global__ void __launch_bounds__(blend_threads)
    blend_kernel(const __grid_constant__ BlendArguments blend) {
  constexpr std::size_t count = block_size / blend_threads;
  const std::size_t first = blockIdx.x * block_size + count * threadIdx.x;
  Pack<double, count> sums;
  for (double& sum : sums.at) sum = empty_sum;
  for (int i = 0; i < blend.operand_count; ++i) {
    const Operand& whole = blend.operands[i];
    with_format(whole.encoding, [&](auto format) {
      const auto pack = Pack<typename decltype(format)::Stored, count>::load(whole.values, first);
      const Operand part{pack.at, whole.weight};
      for (std::size_t k = 0; k < count; ++k) sums.at[k] += part.term(format, k);
    });
  }
  with_format(blend.output.encoding, [&](auto format) {
    Pack<typename decltype(format)::Stored, count> pack;
    const BlendOutput part{pack.at, blend.output.scale};
    for (std::size_t k = 0; k < count; ++k) part.store(format, k, sums.at[k]);
    pack.store(blend.output.values, first);
  });
}

/// Steps a copy in registers, and so starts all its loads before it waits for the first.
template <class Step>
__global__ void __launch_bounds__(threads) step_kernel(const Step step, const StepWork work) {
  const StepMemory memory = work.block(blockIdx.x);
  const std::size_t first = std::size_t{4} * threadIdx.x;
  const auto load = [first](const float* array) {
    return array != nullptr ? Quad::load(array, first) : Quad{};
  };
  const auto store = [first](const Quad& values, float* array) {
    if (array != nullptr) values.store(array, first);
  };
  Quad weights = load(memory.weights);
  const Quad gradient = load(memory.gradient);
  Quad first_moment = load(memory.first_moment);
  Quad second_moment = load(memory.second_moment);
  Quad third_moment = load(memory.third_moment);
  const StepMemory copy{weights.at,       gradient.at,     first_moment.at,
                        second_moment.at, third_moment.at, 4};
  for (std::size_t k = 0; k < 4; ++k) step(copy, k);
  store(weights, memory.weights);
  store(first_moment, memory.first_moment);
  store(second_moment, memory.second_moment);
  store(third_moment, memory.third_moment);

  if (work.rounded.values == nullptr) return;
  Pack<std::uint16_t, 4> rounded;
  for (std::size_t k = 0; k < 4; ++k) {
    rounded.at[k] = work.rounded.encoding == Encoding::bf16 ? Bf16::encode(weights.at[k])
                                                            : Fp16::encode(weights.at[k]);
  }
  rounded.store(work.rounded.values + (memory.weights - work.arrays.weights), first);
}

/// Returns this launch's own status. After `<<<>>>`, `cudaGetLastError` could return an error that
/// the model has caused and dealt with.
template <class... Arguments>
cudaError_t launch(void (*kernel)(Arguments...), std::size_t count, unsigned width,
                   cudaStream_t stream, Arguments... arguments) {
  void* pointers[] = {&arguments...};
  return cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(count / block_size)), dim3(width),
                          pointers, 0, stream);
}

}  // namespace

cudaError_t launch_sum(const SumArguments& arguments, std::size_t count, cudaStream_t stream) {
  return launch(sum_kernel, count, threads, stream, arguments);
}

cudaError_t launch_blend(const BlendArguments& arguments, std::size_t count, cudaStream_t stream) {
  return launch(blend_kernel, count, blend_threads, stream, arguments);
}

template <class Step>
cudaError_t launch_step(const Step& step, const StepWork& work, cudaStream_t stream) {
  return launch(step_kernel<Step>, work.arrays.count, threads, stream, step, work);
}

template cudaError_t launch_step(const SgdStep&, const StepWork&, cudaStream_t);
template cudaError_t launch_step(const MomentumStep&, const StepWork&, cudaStream_t);
template cudaError_t launch_step(const AdamStep&, const StepWork&, cudaStream_t);
template cudaError_t launch_step(const AmsGradStep&, const StepWork&, cudaStream_t);
template cudaError_t launch_step(const AdagradStep&, const StepWork&, cudaStream_t);
template cudaError_t launch_step(const ScheduleFreeStep&, const StepWork&, cudaStream_t);
template cudaError_t launch_step(const AverageStep&, const StepWork&, cudaStream_t);
template cudaError_t launch_step(const PreconditionerStep&, const StepWork&, cudaStream_t);
template cudaError_t launch_step(const FillStep&, const StepWork&, cudaStream_t);

}  // namespace lockstep::replica::cuda

#include "apps/transformer/kernels/cuda/device/threads.cuh"

namespace lockstep::transformer::cuda {
namespace {

constexpr int threads = 256;

template <class Input, class Output, int Count>
__global__ void __launch_bounds__(threads) dropout_add(const DropoutAdd work) {
  const std::int64_t first = thread_in_grid() * Count;
  if (first >= work.count) return;
  Floats<Count> values = drop(load<Input, Count>(work.input, first), work.mask, first);
  if (work.residual != nullptr) values = values + load<float, Count>(work.residual, first);
  store<Output>(work.output, first, values);
}

bool is_aligned(const void* array) { return reinterpret_cast<std::uintptr_t>(array) % 16 == 0; }

template <class Input, class Output>
void launch_as(const DropoutAdd& work) {
  if (work.count % wide == 0 && is_aligned(work.input) && is_aligned(work.residual) &&
      is_aligned(work.output)) {
    run(dropout_add<Input, Output, wide>, parts_of(work.count / wide, threads), threads, work);
  } else {
    run(dropout_add<Input, Output, 1>, parts_of(work.count, threads), threads, work);
  }
}

}  // namespace

void launch(const DropoutAdd& work) {
  if (work.output_type == Real::f32) {
    with_type(work.input_type, [&](auto input) { launch_as<decltype(input), float>(work); });
  } else {
    with_type(work.output_type, [&](auto output) { launch_as<float, decltype(output)>(work); });
  }
}

}  // namespace lockstep::transformer::cuda

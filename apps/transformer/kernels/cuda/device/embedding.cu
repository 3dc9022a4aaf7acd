#include "apps/transformer/kernels/cuda/device/threads.cuh"

namespace lockstep::transformer::cuda {
namespace {

// In each kernel the grid's x is a row of the result, and a thread has four of its columns.
constexpr int threads = 128;

__device__ int own_column() { return static_cast<int>(blockIdx.y * threads + threadIdx.x) * 4; }

dim3 grid_of(int rows, int width) {
  return {static_cast<unsigned>(rows), parts_of(width / 4, threads)};
}

template <class T>
__global__ void __launch_bounds__(threads) embed(const Embed work) {
  const int column = own_column();
  if (column >= work.width) return;
  const std::int64_t token = work.tokens[blockIdx.x];
  const std::int64_t position = work.positions[blockIdx.x];
  Floats<4> values{};
  if (token >= 0) {
    values = load<4>(work.table, token * work.width + column);
  } else if (work.start != nullptr) {
    values = load<float, 4>(work.start, column);
  }
  values = values * work.scale + load<float, 4>(work.sinusoids, position * work.width + column);
  const std::int64_t first = std::int64_t{blockIdx.x} * work.width + column;
  store<T>(work.output, first, drop(values, work.mask, first));
}

template <class T>
__global__ void __launch_bounds__(threads) sum_pieces(const EmbedGradient work) {
  const int column = own_column();
  if (column >= work.width) return;
  Floats<4> sum{};
#pragma unroll 4
  for (int i = work.piece_offsets[blockIdx.x]; i < work.piece_offsets[blockIdx.x + 1]; ++i) {
    const std::int64_t first = std::int64_t{work.sorted_rows[i]} * work.width + column;
    sum = sum + drop(load<T, 4>(work.of_output, first), work.mask, first);
  }
  store<float>(work.piece_sums, std::int64_t{blockIdx.x} * work.width + column, sum);
}

__global__ void __launch_bounds__(threads) add_pieces_to_table(const EmbedGradient work) {
  const int column = own_column();
  if (column >= work.width) return;
  Floats<4> sum{};
#pragma unroll 4
  for (int i = work.token_offsets[blockIdx.x]; i < work.token_offsets[blockIdx.x + 1]; ++i) {
    sum = sum + load<float, 4>(work.piece_sums, std::int64_t{i} * work.width + column);
  }
  const std::int64_t first = std::int64_t{work.tokens[blockIdx.x]} * work.width + column;
  store<float>(work.of_table, first, load<float, 4>(work.of_table, first) + sum * work.scale);
}

}  // namespace

void launch(const Embed& work) {
  with_type(work.type, [&](auto real) {
    run(embed<decltype(real)>, grid_of(work.rows, work.width), threads, work);
  });
}

void launch(const EmbedGradient& work) {
  with_type(work.type, [&](auto real) {
    run(sum_pieces<decltype(real)>, grid_of(work.pieces, work.width), threads, work);
  });
  run(add_pieces_to_table, grid_of(work.distinct, work.width), threads, work);
}

}  // namespace lockstep::transformer::cuda

// The kernels between a sublayer's products: its layer norm, and the gradients of its biases.

#include "apps/transformer/kernels/cuda/device/threads.cuh"

namespace lockstep::transformer::cuda {
namespace {

/// A block takes several rows at a time, to keep enough loads in flight. It has a thread for each
/// four columns, so that a sum over its rows stays in that thread's registers.
constexpr int rows_at_once = 4;
constexpr int most_threads = widest_norm / 4;

unsigned threads_for(int width) { return parts_of(width / 4, warp_size) * warp_size; }

/// A thread's part of one row. If that lies outside the matrix the thread still has its part in the
/// reductions, so it reads the matrix's first elements and counts them as zeros.
struct Place {
  __device__ Place(int row, int rows, int width)
      : inside(row < rows && static_cast<int>(threadIdx.x) * 4 < width),
        first(inside ? std::int64_t{row} * width + std::int64_t{4} * threadIdx.x : 0) {}

  [[nodiscard]] __device__ Floats<4> keep(const Floats<4>& values) const {
    return inside ? values : Floats<4>{};
  }

  bool inside;
  std::int64_t first;
};

template <class T>
__global__ void __launch_bounds__(most_threads) add_and_norm(const AddAndNorm work) {
  const int top = static_cast<int>(blockIdx.x) * rows_at_once;
  const auto place = [&](int i) { return Place(top + i, work.rows, work.width); };
  const float share = 1 / static_cast<float>(work.width);
  const Floats<4> gain = load<4>(work.gain, Place(0, 1, work.width).first);
  const Floats<4> shift = load<4>(work.shift, Place(0, 1, work.width).first);

  Floats<4> rows[rows_at_once];
  Floats<rows_at_once> sums;
  for (int i = 0; i < rows_at_once; ++i) {
    const std::int64_t first = place(i).first;
    rows[i] = place(i).keep(drop(load<T, 4>(work.input, first), work.mask, first) +
                            load<float, 4>(work.residual, first));
    if (work.sum != nullptr && place(i).inside) store<float>(work.sum, first, rows[i]);
    sums[i] = total(rows[i]);
  }
  const Floats<rows_at_once> means = reduce_block(sums) * share;
  for (int i = 0; i < rows_at_once; ++i) {
    rows[i] = place(i).keep(rows[i] + -means[i]);
    sums[i] = total(rows[i] * rows[i]);
  }
  const Floats<rows_at_once> variances = reduce_block(sums) * share;
  for (int i = 0; i < rows_at_once; ++i) {
    if (!place(i).inside) continue;
    const float scale = rsqrtf(variances[i] + work.epsilon);
    if (threadIdx.x == 0) work.scales[top + i] = scale;
    store<T>(work.normalized, place(i).first, rows[i] * scale);
    store<T>(work.output, place(i).first, rows[i] * scale * gain + shift);
  }
}

/// A block is a band. The bands take turns on the rows.
template <class T>
__global__ void __launch_bounds__(most_threads)
    add_and_norm_gradient(const AddAndNormGradient work) {
  const Place column(0, 1, work.width);
  const float share = 1 / static_cast<float>(work.width);
  const Floats<4> gain = load<4>(work.gain, column.first);
  Floats<4> of_gain{};
  Floats<4> of_shift{};
  Floats<4> of_bias{};

  for (int top = static_cast<int>(blockIdx.x) * rows_at_once; top < work.rows;
       top += static_cast<int>(gridDim.x) * rows_at_once) {
    const auto place = [&](int i) { return Place(top + i, work.rows, work.width); };
    Floats<4> normalized[rows_at_once];
    Floats<4> of_normalized[rows_at_once];
    Floats<rows_at_once> scales;
    Floats<2 * rows_at_once> sums;
    for (int i = 0; i < rows_at_once; ++i) {
      const Floats<4> of_output = place(i).keep(load<T, 4>(work.of_output, place(i).first));
      normalized[i] = load<T, 4>(work.normalized, place(i).first);
      scales[i] = work.scales[place(i).inside ? top + i : 0];
      of_normalized[i] = of_output * gain;
      of_gain = of_gain + of_output * normalized[i];
      of_shift = of_shift + of_output;
      sums[2 * i] = total(of_normalized[i]);
      sums[2 * i + 1] = total(of_normalized[i] * normalized[i]);
    }
    const Floats<2 * rows_at_once> means = reduce_block(sums) * share;
    for (int i = 0; i < rows_at_once; ++i) {
      if (!place(i).inside) continue;
      Floats<4> of_sum =
          (of_normalized[i] + normalized[i] * -means[2 * i + 1] + -means[2 * i]) * scales[i];
      if (work.of_sum != nullptr) of_sum = of_sum + load<float, 4>(work.of_sum, place(i).first);
      const Floats<4> of_input = drop(of_sum, work.mask, place(i).first);
      store<float>(work.of_residual, place(i).first, of_sum);
      store<T>(work.of_input, place(i).first, of_input);
      of_bias = of_bias + of_input;
    }
  }

  if (!column.inside) return;
  const auto band_of = [&](unsigned which) {
    return std::int64_t{which * gridDim.x + blockIdx.x} * work.width + column.first;
  };
  store<float>(work.band_sums, band_of(0), of_gain);
  store<float>(work.band_sums, band_of(1), of_shift);
  store<float>(work.band_sums, band_of(2), of_bias);
}

constexpr int bias_threads = 64;

/// The grid's y is the band. A thread has `wide` columns.
template <class T, bool Rectified>
__global__ void __launch_bounds__(bias_threads) bias_gradient(const BiasGradient work) {
  const std::int64_t column = thread_in_grid() * wide;
  if (column >= work.width) return;
  Floats<wide> sum{};
  for (int top = static_cast<int>(blockIdx.y) * rows_at_once; top < work.rows;
       top += static_cast<int>(gridDim.y) * rows_at_once) {
    const auto first = [&](int i) {
      return std::int64_t{top + i < work.rows ? top + i : top} * work.width + column;
    };
    Floats<wide> rows[rows_at_once];
    for (int i = 0; i < rows_at_once; ++i) {
      rows[i] = load<T, wide>(work.of_output, first(i));
      if (!Rectified) continue;
      const Floats<wide> output = load<T, wide>(work.rectified, first(i));
      for (int k = 0; k < wide; ++k) rows[i][k] = output[k] > 0 ? rows[i][k] : 0;
    }
    for (int i = 0; i < rows_at_once; ++i) {
      if (Rectified) store<T>(work.of_product, first(i), rows[i]);
      sum = sum + (top + i < work.rows ? rows[i] : Floats<wide>{});
    }
  }
  store<float>(work.band_sums, std::int64_t{blockIdx.y} * work.width + column, sum);
}

/// Adds the bands of each `[bands, width]` in `band_sums` to one of `totals`.
struct BandSums {
  const float* band_sums;
  int bands;
  int width;
  float* totals[3];
};

constexpr int band_threads = 128;

/// A block has `wide` columns, which are one sector of memory, and its threads share the bands.
__global__ void __launch_bounds__(band_threads) add_bands(const __grid_constant__ BandSums work) {
  const std::int64_t column = std::int64_t{blockIdx.x} * wide;
  const float* bands = work.band_sums + std::int64_t{blockIdx.y} * work.bands * work.width;
  Floats<wide> sum{};
#pragma unroll 4
  for (int band = static_cast<int>(threadIdx.x); band < work.bands; band += band_threads) {
    sum = sum + load<float, wide>(bands, std::int64_t{band} * work.width + column);
  }
  sum = reduce_block(sum);
  float* totals = work.totals[blockIdx.y];
  if (threadIdx.x == 0) store<float>(totals, column, load<float, wide>(totals, column) + sum);
}

}  // namespace

void launch(const AddAndNorm& work) {
  with_type(work.type, [&](auto real) {
    run(add_and_norm<decltype(real)>, parts_of(work.rows, rows_at_once), threads_for(work.width),
        work);
  });
}

void launch(const AddAndNormGradient& work) {
  const int bands = bands_of(work.rows);
  with_type(work.type, [&](auto real) {
    run(add_and_norm_gradient<decltype(real)>, bands, threads_for(work.width), work);
  });
  run(add_bands, dim3(work.width / wide, 3), band_threads,
      BandSums{work.band_sums, bands, work.width, {work.of_gain, work.of_shift, work.of_bias}});
}

void launch(const BiasGradient& work) {
  const int bands = bands_of(work.rows);
  with_type(work.type, [&](auto real) {
    using T = decltype(real);
    run(work.rectified != nullptr ? bias_gradient<T, true> : bias_gradient<T, false>,
        dim3(parts_of(work.width / wide, bias_threads), bands), bias_threads, work);
  });
  run(add_bands, work.width / wide, band_threads,
      BandSums{work.band_sums, bands, work.width, {work.of_bias}});
}

}  // namespace lockstep::transformer::cuda

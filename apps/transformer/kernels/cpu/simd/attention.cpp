#include "apps/transformer/kernels/cpu/simd/attention.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "apps/transformer/kernels/cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "apps/transformer/kernels/cpu/simd/tile-inl.hpp"

// The weights have a row for each key and a column for each query. Vectors then run across the
// queries, and each sum over the keys is one chain.
HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

template <class Shape>
HWY_INLINE void multiply_strip(Strided left, Rows right, Rows output, std::int64_t rows,
                               std::int64_t depth) {
  for (std::int64_t row = 0; row < rows; row += Shape::height) {
    Shape tile({row, rows});
    tile.add_product(left, right, depth, [](std::int64_t /*k*/) {});
    tile.store(output);
  }
}

/// A sentence has a dozen or two tokens, too few for packing to pay. `columns` is a multiple of the
/// lanes.
template <class D>
HWY_NOINLINE void multiply_small(Strided left, Rows right, Rows output, std::int64_t rows,
                                 std::int64_t depth, std::int64_t columns) {
  std::int64_t column = 0;
  const auto take_strips = [&]<class Shape>() HWY_ATTR {
    for (; column + Shape::width <= columns; column += Shape::width) {
      multiply_strip<Shape>(left, right.from(0, column), output.from(0, column), rows, depth);
    }
  };
  if (rows == 1) take_strips.template operator()<Tile<D, 1, 4>>();
  take_strips.template operator()<Tile<D, 4, 2>>();
  take_strips.template operator()<Tile<D, 8, 1>>();
}

/// One head's passes, with vectors of `D`.
template <class D>
class HeadPasses {
 public:
  explicit HeadPasses(const Head& head) : head_(head), columns_(rounded_up(head.queries, lanes)) {
    thread_local std::vector<float> memory;
    memory.resize(std::max<std::size_t>(memory.size(), (head.width + 2 * head.keys) * columns_));
    flipped_ = {memory.data(), columns_};
    weights_ = flipped_.from(head.width);
    gradients_ = weights_.from(head.keys);
  }

  void forward(const Qkv& input, Rows output) const {
    compute_weights(input);
    multiply_small<D>(transposed(dropped(weights_, weights_)), input.v, output, head_.queries,
                      head_.keys, head_.width);
  }

  /// The weights are computed again, so that the forward pass stores nothing that is quadratic in
  /// the sentence's length.
  void backward(const Qkv& input, Rows output_gradient, const Qkv& gradient) const {
    const auto& [queries, keys, width, causal, dropout] = head_;
    compute_weights(input);
    multiply_small<D>(plain(dropped(weights_, gradients_)), output_gradient, gradient.v, keys,
                      queries, width);
    multiply_by_queries(input.v, output_gradient, gradients_);
    dropped(gradients_, gradients_);
    for (std::int64_t query = 0; query < columns_; query += lanes) softmax_backward(query);
    multiply_small<D>(transposed(gradients_), input.k, gradient.q, queries, keys, width);
    multiply_small<D>(plain(gradients_), input.q, gradient.k, keys, queries, width);
  }

 private:
  static constexpr int lanes = lanes_of<D>;
  using Lanes = std::array<float, lanes>;

  [[nodiscard]] float scale() const { return 1 / __builtin_sqrtf(static_cast<float>(head_.width)); }

  /// output = of_keys * of_queries^T. The padding repeats the last query, and is never used.
  void multiply_by_queries(Rows of_keys, Rows of_queries, Rows output) const {
    for (std::int64_t query = 0; query < columns_; query += lanes) {
      transpose(D(), of_queries, {query, head_.queries}, head_.width, flipped_.from(0, query));
    }
    multiply_small<D>(plain(of_keys), flipped_, output, head_.keys, head_.width, columns_);
  }

  void compute_weights(const Qkv& input) const {
    multiply_by_queries(input.k, input.q, weights_);
    for (std::int64_t query = 0; query < columns_; query += lanes) softmax(query);
  }

  /// For a vector's worth of queries, from `first`.
  void softmax(std::int64_t first) const {
    const Rows weights = weights_.from(0, first);
    const std::int64_t keys = head_.keys;
    const float factor = scale();
    constexpr float lowest = -std::numeric_limits<float>::infinity();
    Lanes maximum{};
    maximum.fill(lowest);
    for (std::int64_t key = 0; key < keys; ++key) {
      float* row = weights[key];
      const int hidden = head_.causal ? static_cast<int>(key - first) : 0;
#pragma omp simd
      for (int i = 0; i < lanes; ++i) {
        const float score = row[i] * factor;
        row[i] = i < hidden ? lowest : score;
        maximum[i] = larger(maximum[i], row[i]);
      }
    }
    Lanes sum{};
    for (std::int64_t key = 0; key < keys; ++key) {
      float* row = weights[key];
#pragma omp simd
      for (int i = 0; i < lanes; ++i) {
        row[i] = exp_below_zero(row[i] - maximum[i]);
        sum[i] += row[i];
      }
    }
    Lanes inverse{};
#pragma omp simd
    for (int i = 0; i < lanes; ++i) inverse[i] = 1 / sum[i];
    for (std::int64_t key = 0; key < keys; ++key) {
      float* row = weights[key];
#pragma omp simd
      for (int i = 0; i < lanes; ++i) row[i] *= inverse[i];
    }
  }

  /// Turns the gradient of the weights into that of the products of queries and keys.
  void softmax_backward(std::int64_t first) const {
    const Rows weights = weights_.from(0, first);
    const Rows gradients = gradients_.from(0, first);
    const std::int64_t keys = head_.keys;
    const float factor = scale();
    Lanes mean{};
    for (std::int64_t key = 0; key < keys; ++key) {
      const float* weight = weights[key];
      const float* gradient = gradients[key];
#pragma omp simd
      for (int i = 0; i < lanes; ++i) mean[i] = fused(weight[i], gradient[i], mean[i]);
    }
    for (std::int64_t key = 0; key < keys; ++key) {
      const float* weight = weights[key];
      float* gradient = gradients[key];
#pragma omp simd
      for (int i = 0; i < lanes; ++i) gradient[i] = (gradient[i] - mean[i]) * weight[i] * factor;
    }
  }

  /// `input` after dropout, which is in `output` unless there is none. They may be the same.
  Rows dropped(Rows input, Rows output) const {
    const DropoutMask mask = head_.dropout.mask;
    if (mask.threshold == 0) return input;
    const auto stride = static_cast<std::uint32_t>(head_.dropout.stride);
    const auto columns = static_cast<std::int32_t>(columns_);
    for (std::int64_t key = 0; key < head_.keys; ++key) {
      const auto first = static_cast<std::uint32_t>(head_.dropout.first + key);
      const float* from = input[key];
      float* to = output[key];
#pragma omp simd
      for (std::int32_t i = 0; i < columns; ++i) to[i] = from[i] * mask.factor(first + i * stride);
    }
    return output;
  }

  Head head_;
  std::int64_t columns_;
  Rows flipped_;  ///< The queries or the output's gradient, transposed.
  Rows weights_;
  Rows gradients_;
};

/// A head reads short pieces of rows that lie far apart, which the processor does not foresee. The
/// rows below a sentence are the next one's, so these are asked for one sentence ahead. A prefetch
/// past the end of a tensor does no harm.
HWY_INLINE void prefetch_below(Rows rows, std::int64_t count, std::int64_t width) {
  constexpr std::int64_t line = 64 / sizeof(float);
  for (std::int64_t row = count; row < 2 * count; ++row) {
    for (std::int64_t i = 0; i < width; i += line) __builtin_prefetch(rows[row] + i, 0, 2);
  }
}

HWY_INLINE void prefetch_below(const Head& head, const Qkv& qkv) {
  prefetch_below(qkv.q, head.queries, head.width);
  prefetch_below(qkv.k, head.keys, head.width);
  prefetch_below(qkv.v, head.keys, head.width);
}

using Wide = hn::CappedTag<float, 16>;
using Narrow = hn::CappedTag<float, 8>;

void forward(const Head& head, const Qkv& input, Rows output) {
  prefetch_below(head, input);
  prefetch_below(output, head.queries, head.width);
  if (head.width % lanes_of<Wide> == 0) {
    HeadPasses<Wide>(head).forward(input, output);
  } else {
    HeadPasses<Narrow>(head).forward(input, output);
  }
}

void backward(const Head& head, const Qkv& input, Rows output_gradient, const Qkv& gradient) {
  prefetch_below(head, input);
  prefetch_below(output_gradient, head.queries, head.width);
  prefetch_below(head, gradient);
  if (head.width % lanes_of<Wide> == 0) {
    HeadPasses<Wide>(head).backward(input, output_gradient, gradient);
  } else {
    HeadPasses<Narrow>(head).backward(input, output_gradient, gradient);
  }
}

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::transformer::simd {

HWY_EXPORT(forward);
HWY_EXPORT(backward);

void attend(const Head& head, const Qkv& input, Rows output) {
  HWY_DYNAMIC_DISPATCH(forward)(head, input, output);
}

void attend_backward(const Head& head, const Qkv& input, Rows output_gradient,
                     const Qkv& gradient) {
  HWY_DYNAMIC_DISPATCH(backward)(head, input, output_gradient, gradient);
}

}  // namespace lockstep::transformer::simd
#endif

#include "apps/transformer/kernels/cpu/simd/simd.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "apps/transformer/kernels/cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "apps/transformer/kernels/cpu/simd/exp-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A sentence has a dozen or two tokens, so a call into BLAS would cost more than its products, and
// wider vectors would mostly hold padding.
constexpr std::int64_t padding = 8;
using Tag = hn::CappedTag<float, padding>;

/// The left side of a product, which is read one element at a time and so may be transposed.
struct Factor {
  const float* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

Factor plain(Rows rows) { return {rows.data, rows.stride, 1}; }
Factor transposed(Rows rows) { return {rows.data, 1, rows.stride}; }

/// output = left * right, in tiles of four rows and two vectors. A tile that would reach past an
/// edge does its last row or vector again. `columns` is a multiple of `padding`.
void multiply(Factor left, Rows right, Rows output, std::int64_t rows, std::int64_t depth,
              std::int64_t columns) {
  const Tag d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  for (std::int64_t r0 = 0; r0 < rows; r0 += 4) {
    const std::int64_t r1 = std::min(r0 + 1, rows - 1);
    const std::int64_t r2 = std::min(r0 + 2, rows - 1);
    const std::int64_t r3 = std::min(r0 + 3, rows - 1);
    for (std::int64_t c0 = 0; c0 < columns; c0 += 2 * lanes) {
      const std::int64_t c1 = std::min(c0 + lanes, columns - lanes);
      auto s00 = hn::Zero(d), s01 = s00, s10 = s00, s11 = s00;
      auto s20 = s00, s21 = s00, s30 = s00, s31 = s00;
      for (std::int64_t k = 0; k < depth; ++k) {
        const float* column = left.data + k * left.column_stride;
        const auto b0 = hn::LoadU(d, right[k] + c0);
        const auto b1 = hn::LoadU(d, right[k] + c1);
        const auto add_row = [&](std::int64_t row, auto& sum0, auto& sum1) HWY_ATTR {
          const auto a = hn::Set(d, column[row * left.row_stride]);
          sum0 = hn::MulAdd(a, b0, sum0);
          sum1 = hn::MulAdd(a, b1, sum1);
        };
        add_row(r0, s00, s01);
        add_row(r1, s10, s11);
        add_row(r2, s20, s21);
        add_row(r3, s30, s31);
      }
      const auto store_row = [&](std::int64_t row, auto sum0, auto sum1) HWY_ATTR {
        hn::StoreU(sum0, d, output[row] + c0);
        hn::StoreU(sum1, d, output[row] + c1);
      };
      store_row(r0, s00, s01);
      store_row(r1, s10, s11);
      store_row(r2, s20, s21);
      store_row(r3, s30, s31);
    }
  }
}

/// This thread's working memory for one head. Each row has a column for every key, and padding.
struct Scratch {
  explicit Scratch(const Head& head) : columns((head.keys + padding - 1) / padding * padding) {
    thread_local std::vector<float> memory;
    memory.resize(std::max<std::size_t>(memory.size(), (head.width + 2 * head.queries) * columns));
    flipped = {memory.data(), columns};
    weights = flipped.from(head.width, 0);
    gradients = weights.from(head.queries, 0);
  }

  std::int64_t columns;
  Rows flipped;  ///< The keys or the values, transposed.
  Rows weights;
  Rows gradients;
};

/// Writes `scale` times the four rows, transposed, into four columns of `output`.
void transpose_four(const std::array<const float*, 4>& rows, std::int64_t width, float scale,
                    Rows output) {
#if HWY_TARGET == HWY_SCALAR
  for (std::int64_t i = 0; i < width; ++i) {
    for (int row = 0; row < 4; ++row) output[i][row] = scale * rows[row][i];
  }
#else
  const hn::FixedTag<float, 4> d;
  for (std::int64_t i = 0; i < width; i += 4) {
    const auto load = [&](int row) HWY_ATTR {
      return hn::Mul(hn::LoadU(d, rows[row] + i), hn::Set(d, scale));
    };
    const auto even_low = hn::InterleaveLower(d, load(0), load(2));
    const auto even_high = hn::InterleaveUpper(d, load(0), load(2));
    const auto odd_low = hn::InterleaveLower(d, load(1), load(3));
    const auto odd_high = hn::InterleaveUpper(d, load(1), load(3));
    hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, output[i]);
    hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, output[i + 1]);
    hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, output[i + 2]);
    hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, output[i + 3]);
  }
#endif
}

/// output = scale * left * right^T, where `right` has a row for each key. The padding repeats the
/// last key, and later gets a weight of zero.
void multiply_by_keys(const Head& head, const Scratch& scratch, Rows left, Rows right, float scale,
                      Rows output) {
  const auto row = [&](std::int64_t key) { return right[std::min(key, head.keys - 1)]; };
  for (std::int64_t key = 0; key < scratch.columns; key += 4) {
    transpose_four({row(key), row(key + 1), row(key + 2), row(key + 3)}, head.width, scale,
                   scratch.flipped.from(0, key));
  }
  multiply(plain(left), scratch.flipped, output, head.queries, head.width, scratch.columns);
}

/// Over the first `visible` of a row's columns. The others become zero.
void softmax(float* row, std::int64_t visible, std::int64_t columns) {
  const Tag d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const auto lowest = hn::Set(d, std::numeric_limits<float>::lowest());
  const auto is_visible = [&](std::int64_t i) HWY_ATTR {
    return hn::FirstN(d, std::max<std::int64_t>(visible - i, 0));
  };

  auto maximum = lowest;
  for (std::int64_t i = 0; i < visible; i += lanes) {
    maximum = hn::Max(maximum, hn::IfThenElse(is_visible(i), hn::LoadU(d, row + i), lowest));
  }
  maximum = hn::MaxOfLanes(d, maximum);
  auto sum = hn::Zero(d);
  for (std::int64_t i = 0; i < columns; i += lanes) {
    const auto shifted = hn::IfThenElseZero(is_visible(i), hn::Sub(hn::LoadU(d, row + i), maximum));
    const auto powers = hn::IfThenElseZero(is_visible(i), exp_below_zero(d, shifted));
    hn::StoreU(powers, d, row + i);
    sum = hn::Add(sum, powers);
  }
  const auto inverse = hn::Div(hn::Set(d, 1.0F), hn::SumOfLanes(d, sum));
  for (std::int64_t i = 0; i < columns; i += lanes) {
    hn::StoreU(hn::Mul(hn::LoadU(d, row + i), inverse), d, row + i);
  }
}

/// Turns the gradient of a row's weights into that of its scores.
void softmax_backward(const float* weights, float* gradient, std::int64_t columns) {
  const Tag d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  auto mean = hn::Zero(d);
  for (std::int64_t i = 0; i < columns; i += lanes) {
    mean = hn::MulAdd(hn::LoadU(d, weights + i), hn::LoadU(d, gradient + i), mean);
  }
  mean = hn::SumOfLanes(d, mean);
  for (std::int64_t i = 0; i < columns; i += lanes) {
    const auto centred = hn::Sub(hn::LoadU(d, gradient + i), mean);
    hn::StoreU(hn::Mul(hn::LoadU(d, weights + i), centred), d, gradient + i);
  }
}

float score_scale(const Head& head) { return 1 / std::sqrt(static_cast<float>(head.width)); }

void compute_weights(const Head& head, const Qkv& input, const Scratch& scratch) {
  multiply_by_keys(head, scratch, input.q, input.k, score_scale(head), scratch.weights);
  for (std::int64_t query = 0; query < head.queries; ++query) {
    const std::int64_t visible = head.causal ? std::min(query + 1, head.keys) : head.keys;
    softmax(scratch.weights[query], visible, scratch.columns);
  }
}

/// `input` after dropout, which is in `output` unless there is none. They may be the same.
Rows dropped(const Head& head, const Scratch& scratch, Rows input, Rows output) {
  const DropoutMask mask = head.dropout.mask;
  if (mask.threshold == 0) return input;
  for (std::int64_t query = 0; query < head.queries; ++query) {
    const std::int64_t first = head.dropout.first + query * head.dropout.stride;
    const float* from = input[query];
    float* to = output[query];
#pragma omp simd
    for (std::int64_t key = 0; key < scratch.columns; ++key) {
      to[key] = from[key] * mask.factor(static_cast<std::uint32_t>(first + key));
    }
  }
  return output;
}

/// A head reads short pieces of rows that lie far apart, which the processor does not foresee. The
/// rows below a sentence are the next one's, so these are asked for one sentence ahead. A prefetch
/// past the end of a tensor does no harm.
void prefetch_below(Rows rows, std::int64_t count, std::int64_t width) {
  constexpr std::int64_t line = 64 / sizeof(float);
  for (std::int64_t row = count; row < 2 * count; ++row) {
    for (std::int64_t i = 0; i < width; i += line) __builtin_prefetch(rows[row] + i, 0, 2);
  }
}

void prefetch_below(const Head& head, const Qkv& qkv) {
  prefetch_below(qkv.q, head.queries, head.width);
  prefetch_below(qkv.k, head.keys, head.width);
  prefetch_below(qkv.v, head.keys, head.width);
}

void forward(const Head& head, const Qkv& input, Rows output) {
  prefetch_below(head, input);
  prefetch_below(output, head.queries, head.width);
  const Scratch scratch(head);
  compute_weights(head, input, scratch);
  const Rows kept = dropped(head, scratch, scratch.weights, scratch.weights);
  multiply(plain(kept), input.v, output, head.queries, head.keys, head.width);
}

/// The weights are computed again, so that the forward pass stores nothing that is quadratic in the
/// sentence's length.
void backward(const Head& head, const Qkv& input, Rows output_gradient, const Qkv& gradient) {
  const auto& [queries, keys, width, causal, dropout] = head;
  prefetch_below(head, input);
  prefetch_below(output_gradient, queries, width);
  prefetch_below(head, gradient);
  const Scratch scratch(head);
  compute_weights(head, input, scratch);
  const Rows kept = dropped(head, scratch, scratch.weights, scratch.gradients);
  multiply(transposed(kept), output_gradient, gradient.v, keys, queries, width);

  // The softmax's backward pass is linear, so the scores' scale can be applied before it.
  multiply_by_keys(head, scratch, output_gradient, input.v, score_scale(head), scratch.gradients);
  dropped(head, scratch, scratch.gradients, scratch.gradients);
  for (std::int64_t query = 0; query < queries; ++query) {
    softmax_backward(scratch.weights[query], scratch.gradients[query], scratch.columns);
  }
  multiply(plain(scratch.gradients), input.k, gradient.q, queries, keys, width);
  multiply(transposed(scratch.gradients), input.q, gradient.k, keys, queries, width);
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

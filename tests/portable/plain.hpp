#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>
#include <vector>

#include "apps/transformer/kernels/activation.hpp"
#include "apps/transformer/kernels/dropout_mask.hpp"
#include "lockstep/portable.hpp"

/// The kernels' arithmetic in plain loops, one operation after another. With `float` this is what
/// any kernel on any device has to give, to the bit. With `double` it is the exact result, near
/// enough, and takes its functions from the C library.
namespace lockstep::test::plain {

using transformer::Activation;
using transformer::DropoutMask;

template <class Real>
struct Matrix {
  Matrix(std::int64_t height, std::int64_t width)
      : rows(height), columns(width), values(height * width) {}

  template <class Other>
  explicit Matrix(const Matrix<Other>& other)
      : rows(other.rows),
        columns(other.columns),
        values(other.values.begin(), other.values.end()) {}

  Real* operator[](std::int64_t row) { return values.data() + row * columns; }
  const Real* operator[](std::int64_t row) const { return values.data() + row * columns; }

  [[nodiscard]] Matrix t() const {
    Matrix flipped(columns, rows);
    for (std::int64_t i = 0; i < rows; ++i) {
      for (std::int64_t j = 0; j < columns; ++j) flipped[j][i] = (*this)[i][j];
    }
    return flipped;
  }

  std::int64_t rows;
  std::int64_t columns;
  std::vector<Real> values;
};

/// c + a * b
template <class Real>
Matrix<Real> product(const Matrix<Real>& a, const Matrix<Real>& b, Matrix<Real> c) {
  for (std::int64_t i = 0; i < c.rows; ++i) {
    for (std::int64_t j = 0; j < c.columns; ++j) {
      for (std::int64_t k = 0; k < a.columns; ++k) c[i][j] = std::fma(a[i][k], b[k][j], c[i][j]);
    }
  }
  return c;
}

template <class Real>
Matrix<Real> product(const Matrix<Real>& a, const Matrix<Real>& b) {
  return product(a, b, Matrix<Real>(a.rows, b.columns));
}

/// Sixteen sums side by side, folded in halves. Without `b`, its elements count as 1.
template <class Real>
Real row_sum(const Real* a, std::int64_t count, const Real* b = nullptr) {
  std::array<Real, 16> lanes{};
  for (std::int64_t i = 0; i < count; ++i) {
    lanes[i % 16] = std::fma(a[i], b != nullptr ? b[i] : 1, lanes[i % 16]);
  }
  for (int half = 8; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

/// For x <= 0.
inline double exp(double x) { return std::exp(x); }
inline float exp(float x) {
  if (x < -60) return 0;
  const float n = std::fma(x, std::numbers::log2e_v<float>, 0x1.8p23F + 127) - (0x1.8p23F + 127);
  const float r = std::fma(n, 2.12194440e-4F, std::fma(n, -355.0F / 512, x));
  float sum = 0;
  for (const float factorial : {720.F, 120.F, 24.F, 6.F, 2.F, 1.F, 1.F}) {
    sum = std::fma(sum, r, 1 / factorial);
  }
  return std::ldexp(sum, static_cast<int>(n));
}

inline double log(double x) { return std::log(x); }
inline float log(float x) { return static_cast<float>(portable::log(x)); }

template <class Real>
struct Norm {
  Matrix<Real> output;
  Matrix<Real> of_residual;
  Matrix<Real> of_product;
};

/// Both passes of normalize(dropout(x) + residual) * gain + shift.
template <class Real>
Norm<Real> add_and_norm(Matrix<Real> x, DropoutMask mask, const Matrix<Real>& residual,
                        const Real* gain, const Real* shift, const Matrix<Real>& of_output) {
  Norm<Real> result{x, x, x};
  const std::int64_t n = x.columns;
  const auto count = static_cast<Real>(n);
  for (std::int64_t row = 0; row < x.rows; ++row) {
    const auto kept = [&](std::int64_t i) -> Real {
      return mask.factor(static_cast<std::uint32_t>(row * n + i));
    };
    Real* sum = x[row];
    for (std::int64_t i = 0; i < n; ++i) sum[i] = std::fma(sum[i], kept(i), residual[row][i]);
    const Real mean = row_sum(sum, n) / count;
    for (std::int64_t i = 0; i < n; ++i) sum[i] -= mean;
    const Real scale = 1 / std::sqrt(row_sum(sum, n, sum) / count + 1e-5F);
    Real* of_sum = result.of_residual[row];
    for (std::int64_t i = 0; i < n; ++i) {
      sum[i] *= scale;
      result.output[row][i] = std::fma(sum[i], gain[i], shift[i]);
      of_sum[i] = of_output[row][i] * gain[i];
    }
    const Real of_mean = row_sum(of_sum, n) / count;
    const Real along = row_sum(of_sum, n, sum) / count;
    for (std::int64_t i = 0; i < n; ++i) {
      of_sum[i] = std::fma(sum[i], -along, of_sum[i] - of_mean) * scale;
      result.of_product[row][i] = of_sum[i] * kept(i);
    }
  }
  return result;
}

template <class Real>
struct Attention {
  Matrix<Real> output;
  Matrix<Real> of_q;
  Matrix<Real> of_k;
  Matrix<Real> of_v;
};

/// Both passes of one head. Its mask has the index `query * attention_mask_stride + key`.
template <class Real>
Attention<Real> attention(const Matrix<Real>& q, const Matrix<Real>& k, const Matrix<Real>& v,
                          bool causal, DropoutMask mask, const Matrix<Real>& of_output) {
  const Real scale = 1 / std::sqrt(static_cast<Real>(q.columns));
  Matrix<Real> weights = product(q, k.t());
  Matrix<Real> of_scores = product(of_output, v.t());
  for (std::int64_t query = 0; query < q.rows; ++query) {
    Real* weight = weights[query];
    Real* gradient = of_scores[query];
    const auto kept = [&](std::int64_t key) -> Real {
      return mask.factor(
          static_cast<std::uint32_t>(query * transformer::attention_mask_stride + key));
    };
    for (std::int64_t key = 0; key < k.rows; ++key) {
      weight[key] =
          causal && key > query ? -std::numeric_limits<Real>::infinity() : weight[key] * scale;
    }
    const Real maximum = *std::max_element(weight, weight + k.rows);
    Real sum = 0;
    for (std::int64_t key = 0; key < k.rows; ++key) sum += weight[key] = exp(weight[key] - maximum);
    Real mean = 0;
    for (std::int64_t key = 0; key < k.rows; ++key) {
      weight[key] *= 1 / sum;
      gradient[key] *= kept(key);
      mean = std::fma(weight[key], gradient[key], mean);
    }
    for (std::int64_t key = 0; key < k.rows; ++key) {
      gradient[key] = (gradient[key] - mean) * weight[key] * scale;
      weight[key] *= kept(key);
    }
  }
  return {product(weights, v), product(of_scores, k), product(of_scores.t(), q),
          product(weights.t(), of_output)};
}

template <class Real>
struct Softmax {
  explicit Softmax(const std::vector<Real>& logits)
      : maximum(std::ranges::max(logits)), powers(logits) {
    for (Real& power : powers) power = exp(power - maximum);
    partition = row_sum(powers.data(), std::ssize(powers));
  }

  Real maximum;
  std::vector<Real> powers;
  Real partition = 0;
};

template <class Real>
struct CrossEntropy {
  std::vector<Real> losses;  ///< Smoothed, and plain.
  std::vector<Real> gradient;
};

template <class Real>
CrossEntropy<Real> cross_entropy(const std::vector<Real>& logits, std::int64_t label,
                                 Real smoothing) {
  const Softmax softmax(logits);
  const Real floor = smoothing / static_cast<Real>(logits.size());
  std::vector<Real> gradient = softmax.powers;
  for (Real& each : gradient) each = std::fma(each, 1 / softmax.partition, -floor);
  gradient[label] -= 1 - smoothing;
  const Real total = softmax.maximum + log(softmax.partition);
  const Real spread = floor * row_sum(logits.data(), std::ssize(logits));
  return {{total - (1 - smoothing) * logits[label] - spread, total - logits[label]}, gradient};
}

/// Of two rows, with one target: `spread` evenly over all classes, and the `peaks` on top of that.
template <class Real>
CrossEntropy<Real> paired_cross_entropy(const Matrix<Real>& logits, Real spread,
                                        const std::vector<std::pair<int, Real>>& peaks,
                                        Real consistency) {
  const std::int64_t classes = logits.columns;
  const Real floor = spread / static_cast<Real>(classes);
  std::vector<Real> gap(classes);
  for (std::int64_t i = 0; i < classes; ++i) gap[i] = logits[0][i] - logits[1][i];
  std::array<std::vector<Real>, 2> shares;
  std::array<Real, 2> losses{};
  std::array<Real, 2> mean_gap{};
  for (const int row : {0, 1}) {
    const Softmax<Real> softmax({logits[row], logits[row] + classes});
    Real at_peaks = 0;
    for (const auto& [place, share] : peaks) at_peaks += share * logits[row][place];
    losses[row] =
        softmax.maximum + log(softmax.partition) - at_peaks - floor * row_sum(logits[row], classes);
    mean_gap[row] = row_sum(softmax.powers.data(), classes, gap.data()) * (1 / softmax.partition);
    for (const Real power : softmax.powers) shares[row].push_back(power * (1 / softmax.partition));
  }
  CrossEntropy<Real> all{{std::fma(mean_gap[0] - mean_gap[1], consistency, losses[0] + losses[1])},
                         {}};
  for (const int row : {0, 1}) {
    for (std::int64_t i = 0; i < classes; ++i) {
      const Real own = shares[row][i];
      const Real lead = row == 0 ? gap[i] - mean_gap[0] : mean_gap[1] - gap[i];
      all.gradient.push_back(
          std::fma(std::fma(own, lead, own - shares[1 - row][i]), consistency, own - floor));
    }
    for (const auto& [place, share] : peaks) all.gradient[row * classes + place] -= share;
  }
  return all;
}

/// An activation is x times a gate. This is the gate's value and its slope.
inline std::array<double, 2> gate(Activation activation, double x) {
  const double root = std::sqrt(2 / std::numbers::pi);
  if (activation == Activation::gelu) {
    return {std::erfc(-x / std::numbers::sqrt2) / 2, std::exp(-x * x / 2) * root / 2};
  }
  const bool swish = activation == Activation::swish;
  const double t = std::tanh(swish ? x / 2 : root * (x + 0.044715 * x * x * x));
  return {(1 + t) / 2, (1 - t * t) / 2 * (swish ? 0.5 : root * (1 + 3 * 0.044715 * x * x))};
}

inline std::array<float, 2> gate(Activation activation, float x) {
  if (activation == Activation::gelu) {
    const float power = exp(x * x * -0.5F);
    const float t = 1 / std::fma(std::abs(x), 0.3275911F / std::numbers::sqrt2_v<float>, 1.0F);
    float sum = 0;
    for (const float term :
         {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
      sum = std::fma(sum, t, term);
    }
    const float tail = sum * t * power * 0.5F;
    return {x < 0 ? tail : 1 - tail, power * 0.39894228F};
  }
  const float linear = activation == Activation::swish ? 1 : 1.5957691F;
  const float cubic = activation == Activation::swish ? 0 : linear * 0.044715F;
  const float power = exp(-std::abs(x * std::fma(x * x, cubic, linear)));
  const float upper = 1 / (1 + power);
  const float lower = power * upper;
  return {x < 0 ? lower : upper, lower * upper * std::fma(x * x, 3 * cubic, linear)};
}

}  // namespace lockstep::test::plain

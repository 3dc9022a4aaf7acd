// Each kernel against its plain version, against double precision, and against recorded bits.

#include <numeric>

#include "apps/transformer/kernels/cpu/simd/activation.hpp"
#include "apps/transformer/kernels/cpu/simd/attention.hpp"
#include "apps/transformer/kernels/cpu/simd/elements.hpp"
#include "apps/transformer/kernels/cpu/simd/logits.hpp"
#include "apps/transformer/kernels/cpu/simd/norm.hpp"
#include "apps/transformer/kernels/cpu/simd/product.hpp"
#include "tests/portable/plain.hpp"
#include "tests/portable/support.hpp"

namespace lockstep::test {
namespace {

namespace simd = transformer::simd;
using transformer::Activation;
using transformer::DropoutMask;
using Floats = plain::Matrix<float>;

template <class Real>
using Results = std::vector<std::vector<Real>>;

simd::Rows rows_of(const Floats& matrix) { return {const_cast<float*>(matrix[0]), matrix.columns}; }

/// In the layout that is asked for.
struct Side {
  Side(const Floats& matrix, bool flipped)
      : stored(flipped ? matrix.t() : matrix),
        view{rows_of(stored), matrix.rows, matrix.columns, flipped} {}

  Floats stored;
  simd::Matrix view;
};

void multiply(const simd::Matrix& a, const simd::Matrix& b, const simd::Output& output) {
  simd::Packed packed{nullptr, b.rows, b.columns};
  std::vector<float> memory(packed.size(), NAN);
  packed.data = memory.data();
  for (std::int64_t piece = 0; piece * simd::Packed::piece_rows < b.stored_rows(); ++piece) {
    simd::pack(b, piece, packed);
  }
  simd::multiply(a, packed, output);
}

std::vector<std::uint32_t> bits_of(const std::vector<float>& values) {
  std::vector<std::uint32_t> bits(values.size());
  std::ranges::transform(values, bits.begin(), std::bit_cast<std::uint32_t, float>);
  return bits;
}

/// The largest error, as a share of the largest value.
double error_of(const std::vector<float>& actual, const std::vector<double>& exact) {
  double error = 0;
  double largest = 1e-30;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    error = std::max(error, std::abs(actual.at(i) - exact[i]));
    largest = std::max(largest, std::abs(exact[i]));
  }
  return error / largest;
}

class Kernel : public testing::Test {
 protected:
  Floats random(std::int64_t rows, std::int64_t columns, float bound = 1) {
    Floats matrix(rows, columns);
    matrix.values = noise(matrix.values.size(), key_ = key_.child(0), bound);
    return matrix;
  }

  /// `reference` is given a zero of the type to compute in.
  template <class Ours, class Reference>
  void expect_to_agree(Ours ours, Reference reference, double most_error) {
    const Results<float> expected = reference(0.0F);
    const Results<double> exact = reference(0.0);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LE(error_of(expected[i], exact[i]), most_error) << "result " << i;
      fingerprint_.add(expected[i]);
    }
    on_each_instruction_set([&] {
      const Results<float> actual = ours();
      for (std::size_t i = 0; i < expected.size(); ++i) {
        EXPECT_EQ(bits_of(actual.at(i)), bits_of(expected[i])) << "result " << i;
      }
    });
  }

  [[nodiscard]] std::uint64_t fingerprint() const { return fingerprint_.bits(); }

  void check_product(std::int64_t rows, std::int64_t depth, std::int64_t columns, double error) {
    SCOPED_TRACE(testing::Message() << rows << " by " << depth << " by " << columns);
    const Floats a = random(rows, depth);
    const Floats b = random(depth, columns);
    const Floats earlier = random(rows, columns);
    const auto ours = [&] {
      std::vector<Floats> c(3, earlier);
      multiply(Side(a, false).view, Side(b, false).view, {rows_of(c[0])});
      multiply(Side(a, true).view, Side(b, false).view, {rows_of(c[1]), rows_of(c[1])});
      multiply(Side(a, false).view, Side(b, true).view,
               {rows_of(c[2]), {rows_of(earlier).data, 0}, /*rectified=*/true});
      return Results<float>{c[0].values, c[1].values, c[2].values};
    };
    const auto reference = [&]<class Real>(Real) {
      using M = plain::Matrix<Real>;
      M biases(earlier);
      for (std::int64_t row = 1; row < rows; ++row) std::copy_n(biases[0], columns, biases[row]);
      std::vector<Real> rectified = plain::product(M(a), M(b), biases).values;
      for (Real& value : rectified) value = std::max<Real>(value, 0);
      return Results<Real>{plain::product(M(a), M(b)).values,
                           plain::product(M(a), M(b), M(earlier)).values, rectified};
    };
    expect_to_agree(ours, reference, error);
  }

  void check_attention(const simd::Head& head) {
    SCOPED_TRACE(testing::Message() << head.queries << " by " << head.keys << " by " << head.width);
    const Floats q = random(head.queries, head.width, 3);
    const Floats k = random(head.keys, head.width, 3);
    const Floats v = random(head.keys, head.width);
    const Floats incoming = random(head.queries, head.width);
    const auto ours = [&] {
      const plain::Attention<float> result{q, q, k, v};
      const simd::Qkv input{rows_of(q), rows_of(k), rows_of(v)};
      simd::attend(head, input, rows_of(result.output));
      simd::attend_backward(head, input, rows_of(incoming),
                            {rows_of(result.of_q), rows_of(result.of_k), rows_of(result.of_v)});
      return results_of(result);
    };
    const auto reference = [&]<class Real>(Real) {
      using M = plain::Matrix<Real>;
      return results_of(
          plain::attention(M(q), M(k), M(v), head.causal, head.dropout.mask, M(incoming)));
    };
    expect_to_agree(ours, reference, 3e-6);
  }

 private:
  template <class Real>
  static Results<Real> results_of(const plain::Attention<Real>& all) {
    return {all.output.values, all.of_q.values, all.of_k.values, all.of_v.values};
  }

  RandomKey key_;
  Fingerprint fingerprint_;
};

TEST_F(Kernel, Product) {
  // Around the edges of a tile, of a panel, of a piece and of a block.
  for (const std::int64_t rows : {1, 6, 13}) {
    for (const std::int64_t depth : {1, 7, 67}) {
      for (const std::int64_t columns : {3, 16, 64, 77}) check_product(rows, depth, columns, 5e-7);
    }
  }
  check_product(31, 601, 135, 2e-6);
  EXPECT_EQ(fingerprint(), 0xc4cf372edfa8062bU);
}

TEST_F(Kernel, ProductAsDeepAsALargeVocabulary) {
  check_product(3, 32'000, 9, 1e-5);
  EXPECT_EQ(fingerprint(), 0xedbc3cd043d9792fU);
}

/// Where a processor has no fused multiply-add, double precision stands in. Rounding twice would
/// give other bits in the first two cases.
TEST_F(Kernel, RoundsOnceAndKeepsSubnormalNumbers) {
  const std::vector<std::array<float, 3>> cases{
      {0x1.000002p0F, 0x1.fffffcp-25F, 0x1.000002p0F},
      {0x1.000002p-75F, 0x1.fffffcp-76F, 0x1.000004p-127F},
      {0x1p-140F, 0.75F, 0x1p-149F},
      {0x1p100F, 0x1p100F, -1},
      {-0.0F, 1, -0.0F},
      {3, 5, -15}};
  for (const auto& each : cases) {
    for (const float sign : {1.0F, -1.0F}) {
      const std::vector a(19, sign * each[0]);
      const std::vector c(19, sign * each[2]);
      on_each_instruction_set([&] {
        std::vector<float> result(19);
        simd::scale_and_add(a.data(), each[1], c.data(), result.data(), 19);
        EXPECT_EQ(bits_of(result), bits_of(std::vector(19, std::fma(a[0], each[1], c[0]))));
      });
    }
  }
  for (const auto& [a, b, c] : std::span(cases).first(2)) {
    EXPECT_NE(static_cast<float>(static_cast<double>(a) * b + c), std::fma(a, b, c));
  }
}

TEST_F(Kernel, Attention) {
  const simd::WeightDropout dropout{{0.25, 7}, 0, transformer::attention_mask_stride};
  for (const std::int64_t width : {8, 24, 32, 80}) {
    check_attention({1, 9, width});
    check_attention({5, 1, width});
    check_attention({37, 37, width, /*causal=*/true, dropout});
    check_attention({17, 22, width, /*causal=*/false, dropout});
  }
  EXPECT_EQ(fingerprint(), 0x4520825d6f430fe3U);
}

TEST_F(Kernel, AddAndNorm) {
  const DropoutMask mask(0.3, 9);
  for (const std::int64_t width : {5, 37, 512}) {
    const Floats x = random(4, width);
    const Floats residual = random(4, width, 3);
    const Floats parameters = random(2, width);
    const Floats incoming = random(4, width);
    const auto ours = [&] {
      const std::vector<Floats> all(4, x);
      std::array<float, 4> scales{};
      const simd::Norm norm{width, mask, 1e-5F, parameters[0], rows_of(all[3]), scales.data()};
      simd::add_and_norm({0, 4}, norm, rows_of(residual), parameters[1], rows_of(all[0]));
      simd::add_and_norm_backward({0, 4}, norm,
                                  {rows_of(incoming), rows_of(all[1]), rows_of(all[2])});
      const Floats again(4, width);
      simd::scale_and_shift({0, 4}, width, norm.normal, parameters[0], parameters[1],
                            rows_of(again));
      EXPECT_EQ(bits_of(again.values), bits_of(all[0].values));
      return Results<float>{all[0].values, all[1].values, all[2].values};
    };
    const auto reference = [&]<class Real>(Real) {
      using M = plain::Matrix<Real>;
      const auto affine = M(parameters);
      const auto all =
          plain::add_and_norm(M(x), mask, M(residual), affine[0], affine[1], M(incoming));
      return Results<Real>{all.output.values, all.of_residual.values, all.of_product.values};
    };
    expect_to_agree(ours, reference, 5e-7);
  }
  EXPECT_EQ(fingerprint(), 0x2e0d416b4032761eU);
}

TEST_F(Kernel, CrossEntropy) {
  for (const std::int64_t classes : {3, 203, 8000}) {
    const std::vector<float> logits = random(1, classes, classes == 203 ? 40 : 5).values;
    const auto ours = [&] {
      std::vector<float> gradient = logits;
      const simd::RowLoss loss = simd::cross_entropy(gradient.data(), classes, {2, 0.1F});
      return Results<float>{{loss.smoothed, loss.nll}, gradient};
    };
    const auto reference = [&]<class Real>(Real) {
      const auto all = plain::cross_entropy<Real>({logits.begin(), logits.end()}, 2, 0.1F);
      return Results<Real>{all.losses, all.gradient};
    };
    expect_to_agree(ours, reference, 5e-7);
  }
  EXPECT_EQ(fingerprint(), 0x39951907fb08b545U);
}

TEST_F(Kernel, PairedCrossEntropyWithATeacher) {
  for (const std::int64_t classes : {3, 8003}) {
    const Floats logits = random(2, classes, 5);
    const std::vector<std::int64_t> taught{1, 2};
    const std::vector<float> logs{-0.5F, -2};
    const auto ours = [&] {
      Floats rows = logits;
      std::vector<float> room(classes);
      const simd::RowLoss loss = simd::paired_cross_entropy(
          rows[0], rows[1], classes, {2, 0.1F, 0.5F, taught, logs.data()}, 2.5F, room.data());
      return Results<float>{{loss.smoothed}, rows.values};
    };
    const auto reference = [&]<class Real>(Real) {
      const Real odds = plain::exp(Real{-1.5});
      const auto all =
          plain::paired_cross_entropy<Real>(plain::Matrix<Real>(logits), Real{0.5} * 0.1F,
                                            {{2, Real{0.5} * (1 - Real{0.1F})},
                                             {1, 0.5F / (1 + odds)},
                                             {2, 0.5F * odds / (1 + odds)}},
                                            2.5);
      return Results<Real>{all.losses, all.gradient};
    };
    expect_to_agree(ours, reference, 2e-6);
  }
  EXPECT_EQ(fingerprint(), 0xff5a2f122cc85f67U);
}

TEST_F(Kernel, Draws) {
  const std::vector<float> logits = random(1, 1003, 5).values;
  on_each_instruction_set([&] {
    Fingerprint drawn;
    for (const float noise : test::noise(200, {1})) {
      const auto [place, log_probability] = simd::draw_class(logits.data(), std::ssize(logits),
                                                             {0.7F, 500, 0.95, 7}, std::abs(noise));
      drawn.add(place);
      drawn.add({&log_probability, 1});
    }
    EXPECT_EQ(drawn.bits(), 0x8895566b03a550ffU);
  });
}

TEST_F(Kernel, BestClassesWithTies) {
  std::vector<float> logits = random(1, 1003, 40).values;
  for (float& logit : logits) logit = std::floor(logit) / 8;
  constexpr std::int64_t count = 20;
  const auto ours = [&] {
    std::vector<float> values(count);
    std::vector<std::int64_t> best(count);
    simd::best_classes(logits.data(), std::ssize(logits), count, values.data(), best.data());
    return Results<float>{values, {best.begin(), best.end()}};
  };
  const auto reference = [&]<class Real>(Real) {
    std::vector<int> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int i) { return std::pair(-logits[i], i); });
    order.resize(count);
    const plain::Softmax<Real> softmax({logits.begin(), logits.end()});
    std::vector<Real> values(count);
    std::ranges::transform(order, values.begin(), [&](int i) {
      return logits[i] - softmax.maximum - plain::log(softmax.partition);
    });
    return Results<Real>{values, {order.begin(), order.end()}};
  };
  expect_to_agree(ours, reference, 5e-7);
  EXPECT_EQ(fingerprint(), 0x1a8711d957b54c75U);
}

TEST_F(Kernel, Activations) {
  using enum Activation;
  for (const Activation activation : {swish, gelu, gelu_tanh}) {
    for (const float bound : {2.0F, 100.0F}) {
      const std::vector<float> input = random(1, 501, bound).values;
      const auto ours = [&] {
        Results<float> all(2, input);
        simd::activate(activation, input.data(), all[0].data(), all[1].data(), std::ssize(input));
        return all;
      };
      const auto reference = [&]<class Real>(Real) {
        Results<Real> all(2);
        for (const Real x : input) {
          const auto [value, slope] = plain::gate(activation, x);
          all[0].push_back(x * value);
          all[1].push_back(std::fma(x, slope, value));
        }
        return all;
      };
      expect_to_agree(ours, reference, 5e-7);
    }
  }
  EXPECT_EQ(fingerprint(), 0x6a35b55640463742U);
}

TEST_F(Kernel, Elementwise) {
  constexpr std::int64_t count = 301;
  const Floats in = random(2, count);
  const DropoutMask mask(0.3, 11);
  const auto ours = [&] {
    Results<float> all(3, std::vector<float>(count));
    simd::scale_and_add(in[0], 0.3F, in[1], all[0].data(), count);
    simd::dropout(mask, 5, in[0], all[1].data(), count);
    simd::pass_where_positive(in[1], in[0], all[2].data(), count);
    return all;
  };
  const auto reference = [&]<class Real>(Real) {
    Results<Real> all(3);
    for (std::uint32_t i = 0; i < count; ++i) {
      const Real x = in[0][i];
      all[0].push_back(std::fma(x, Real{0.3F}, Real{in[1][i]}));
      all[1].push_back(x * mask.factor(5 + i));
      all[2].push_back(in[1][i] > 0 ? x : 0);
    }
    return all;
  };
  expect_to_agree(ours, reference, 1e-7);
  EXPECT_EQ(fingerprint(), 0xe690eb85c4013662U);
}

TEST_F(Kernel, ColumnSums) {
  const Floats values = random(100, 150);
  const Floats weights = random(100, 150);
  const Floats earlier = random(1, 150);
  const simd::Band columns{6, 149};
  const auto ours = [&] {
    Results<float> all(2, earlier.values);
    simd::add_columns(rows_of(values), {}, 100, columns, all[0].data());
    simd::add_columns(rows_of(values), rows_of(weights), 100, columns, all[1].data());
    return all;
  };
  const auto reference = [&]<class Real>(Real) {
    Results<Real> all(2, {earlier.values.begin(), earlier.values.end()});
    for (std::int64_t row = 0; row < 100; ++row) {
      for (std::int64_t i = columns.begin; i < columns.end; ++i) {
        all[0][i] += values[row][i];
        all[1][i] = std::fma(Real{values[row][i]}, Real{weights[row][i]}, all[1][i]);
      }
    }
    return all;
  };
  expect_to_agree(ours, reference, 1e-6);
  EXPECT_EQ(fingerprint(), 0x1cafd56fc6f387b2U);
}

TEST_F(Kernel, RoundsToTheNearestBf16AndToTheEvenOfTwo) {
  const std::vector<float> input{0x1.01p0F, 0x1.03p0F, 0x1.0102p0F, -0x1.fffffep127F,
                                 std::bit_cast<float>(0x7fffffffU)};
  on_each_instruction_set([&] {
    std::vector<std::uint16_t> output(input.size());
    simd::round_to_bf16(input.data(), output.data(), std::ssize(input));
    EXPECT_EQ(output, (std::vector<std::uint16_t>{0x3f80, 0x3f82, 0x3f81, 0xff80, 0x7fc0}));
  });
}

}  // namespace
}  // namespace lockstep::test

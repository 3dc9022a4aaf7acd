#include <ATen/Parallel.h>
#include <hwy/targets.h>

#include "apps/transformer/kernels/kernels.hpp"
#include "lockstep/random.hpp"
#include "tests/apps/transformer/support.hpp"

namespace lockstep::test {
namespace {

using namespace transformer;

/// The result of `operation`, and each input's gradient for a fixed random one of the result.
Inputs differentiate(const Inputs& values,
                     const std::function<at::Tensor(const Inputs&)>& operation) {
  Inputs inputs;
  for (const at::Tensor& value : values) inputs.push_back(value.clone().requires_grad_());
  Inputs results{operation(inputs)};
  at::manual_seed(2);
  results[0].backward(at::randn(results[0].sizes()));
  for (const at::Tensor& input : inputs) results.push_back(input.grad());
  return results;
}

/// Holds the reference kernels, and the fused ones on each instruction set that this machine has,
/// against ATen's own operation.
void expect_agreement(const Inputs& inputs,
                      const std::function<at::Tensor(const Kernels&, const Inputs&)>& ours,
                      const std::function<at::Tensor(const Inputs&)>& theirs) {
  const Inputs expected = differentiate(inputs, theirs);
  const auto check = [&](const Kernels& kernels, const char* name) {
    const Inputs actual = differentiate(inputs, std::bind_front(ours, std::cref(kernels)));
    for (std::size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(testing::Message() << name << ", tensor " << i);
      expect_close(actual[i], expected[i]);
    }
  };
  check(reference_kernels(), "reference");
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    check(fused_cpu_kernels(), hwy::TargetName(target));
  }
  hwy::SetSupportedTargetsForTest(0);
}

void expect_attention(const AttentionPattern& pattern, std::int64_t head_width) {
  at::manual_seed(1);
  const std::int64_t width = pattern.heads * head_width;
  const auto heads_of = [&](const at::Tensor& rows, const Offsets& offsets, std::size_t i) {
    return rows.slice(0, offsets[i], offsets[i + 1])
        .unflatten(1, {pattern.heads, head_width})
        .transpose(0, 1);
  };
  expect_agreement(
      {2 * at::randn({pattern.queries.back(), width}), at::randn({pattern.keys.back(), 2 * width})},
      [&](const Kernels& kernels, const Inputs& in) {
        if (pattern.queries != pattern.keys) return kernels.attention({in[0], in[1]}, pattern, {});
        return kernels.attention({at::cat(in, 1)}, pattern, {});
      },
      [&](const Inputs& in) {
        const Inputs kv = in[1].chunk(2, 1);
        Inputs sentences;
        for (std::size_t i = 0; i + 1 < pattern.keys.size(); ++i) {
          const at::Tensor attended = at::scaled_dot_product_attention(
              heads_of(in[0], pattern.queries, i), heads_of(kv[0], pattern.keys, i),
              heads_of(kv[1], pattern.keys, i), {}, 0, pattern.causal);
          sentences.push_back(attended.transpose(0, 1).flatten(1));
        }
        return at::cat(sentences);
      });
}

TEST(Kernels, SelfAttentionAgreesWithAten) {
  const Offsets offsets{0, 1, 9, 26, 29, 99};
  for (const bool causal : {false, true}) {
    for (const std::int64_t head_width : {8, 24, 64})
      expect_attention({offsets, offsets, 3, causal}, head_width);
  }
}

TEST(Kernels, CrossAttentionAgreesWithAtenAlsoForASentenceWithoutQueries) {
  expect_attention({{0, 5, 5, 6, 40}, {0, 17, 20, 36, 37}, 4}, 32);
}

TEST(Kernels, OutputLossAgreesWithAten) {
  at::manual_seed(1);
  for (const auto& [rows, classes, smoothing] :
       {std::tuple(1, 3, 0.1), std::tuple(700, 203, 0.1), std::tuple(40, 1024, 0.0)}) {
    const at::Tensor labels = at::randint(classes, {rows}, at::kLong);
    const Inputs inputs{3 * at::randn({rows, 16}), at::randn({classes, 16})};
    const at::Tensor bias = rows == 700 ? at::randn(classes) : at::Tensor();
    const auto cross_entropy = [&](const Inputs& in, double epsilon) {
      return at::cross_entropy_loss(at::linear(in[0], in[1], bias), labels, {}, at::Reduction::Sum,
                                    -100, epsilon);
    };
    expect_agreement(
        inputs,
        [&, epsilon = smoothing](const Kernels& kernels, const Inputs& in) {
          const Losses losses = kernels.output_loss(in[0], {in[1], bias}, {labels, epsilon});
          expect_close(losses.nll, cross_entropy(inputs, 0));
          return losses.smoothed;
        },
        [&, epsilon = smoothing](const Inputs& in) { return cross_entropy(in, epsilon); });
  }
}

TEST(Kernels, LossWithATeacherAndTwoPassesAgreesWithAten) {
  at::manual_seed(1);
  constexpr std::int64_t count = 350;
  const at::Tensor labels = at::randint(203, {count}, at::kLong);
  const auto [logs, classes] = at::randn({count, 203}).log_softmax(1).topk(7);
  const at::Tensor taught = at::zeros({count, 203}).scatter(1, classes, logs.softmax(1));
  for (const auto& [consistency, weight] : {std::pair(0.0, 0.6), {2.5, 0.0}, {1.0, 1.0}}) {
    const Targets targets{labels, 0.1, consistency, weight, {logs, classes}};
    const auto loss_of = [&](const at::Tensor& logits) {
      return (1 - targets.teacher_weight) *
                 at::cross_entropy_loss(logits, labels, {}, at::Reduction::Sum, -100, 0.1) +
             targets.teacher_weight *
                 at::cross_entropy_loss(logits, taught, {}, at::Reduction::Sum);
    };
    expect_agreement(
        {at::randn({count * targets.passes(), 16}), at::randn({203, 16})},
        [&](const Kernels& kernels, const Inputs& in) {
          return kernels.output_loss(in[0], {in[1]}, targets).smoothed;
        },
        [&](const Inputs& in) {
          const at::Tensor logits = at::linear(in[0], in[1]);
          if (targets.passes() == 1) return loss_of(logits);
          const at::Tensor p = logits.slice(0, 0, {}, 2).log_softmax(1);
          const at::Tensor q = logits.slice(0, 1, {}, 2).log_softmax(1);
          return loss_of(p) + loss_of(q) +
                 targets.consistency * (at::kl_div(p, q, at::Reduction::Sum, true) +
                                        at::kl_div(q, p, at::Reduction::Sum, true));
        });
  }
}

/// With evenly spaced uniform numbers, each class gets its share of the rows.
TEST(Kernels, DrawEachClassAsOftenAsItsProbabilitySays) {
  constexpr std::int64_t rows = 2000;
  std::vector<double> uniforms(rows);
  for (std::int64_t i = 0; i < rows; ++i) uniforms[i] = (static_cast<double>(i) + 0.5) / rows;
  const at::Tensor model = at::tensor({0.1F, 0.4F, 0.05F, 0.3F, 0.15F});
  const std::vector<std::pair<Draw, at::Tensor>> cases{
      {{}, model},
      {{.temperature = 0.5}, model.square()},
      {{.top_k = 2}, model * (model > 0.2)},
      {{.top_p = 0.8}, model * (model > 0.12)},
      {{.top_k = 3, .top_p = 0.8}, model * (model > 0.2)},
      {{.top_p = 0.01, .banned = 1}, model * (model == 0.3F)}};
  for (const Kernels* kernels : {&reference_kernels(), &fused_cpu_kernels()}) {
    for (const auto& [draw, weights] : cases) {
      const auto [logs, classes] = kernels->draw_classes(
          at::ones({rows, 1}), {model.log().unsqueeze(1) + 3}, draw, uniforms);
      const at::Tensor shares = classes.flatten().bincount({}, 5) / rows;
      EXPECT_TRUE(shares.allclose(weights / weights.sum(), 0, 1e-3)) << shares;
      expect_close(logs, model.log().take(classes));
    }
    const OutputLayer broken{at::full({5, 1}, NAN)};
    EXPECT_TRUE(kernels->draw_classes(at::ones({1, 1}), broken, {}, {{0.5}})
                    .log_probabilities.isnan()
                    .item<bool>());
  }
}

at::Tensor factors(const DropoutMask& mask, std::int64_t count) {
  std::vector<float> values(count);
  for (std::uint32_t i = 0; i < values.size(); ++i) values[i] = mask.factor(i);
  return at::tensor(values);
}

TEST(Kernels, DropoutAgreesWithItsMask) {
  at::manual_seed(1);
  const DropoutMask mask(0.3, RandomKey{}.child(1).bits);
  const at::Tensor scales = factors(mask, std::int64_t{1001} * 37).view({1001, 37});
  expect_agreement(
      {at::randn({1001, 37})},
      [&](const Kernels& kernels, const Inputs& in) { return kernels.dropout(in[0], mask); },
      [&](const Inputs& in) { return in[0] * scales; });
}

/// Calls `check` for one row, and for several bands of rows on one thread and on two.
void for_each_row_count(const std::function<void(std::int64_t rows)>& check) {
  const int usual = at::get_num_threads();
  for (const auto& [rows, threads] : {std::pair(1, 1), std::pair(600, 1), std::pair(600, 2)}) {
    at::set_num_threads(threads);
    at::manual_seed(1);
    check(rows);
  }
  at::set_num_threads(usual);
}

TEST(Kernels, LinearAgreesWithAten) {
  for (const bool rectified : {false, true}) {
    for_each_row_count([&](std::int64_t rows) {
      expect_agreement(
          {at::randn({rows, 24}), at::randn({37, 24}), at::randn(37)},
          [&](const Kernels& kernels, const Inputs& in) {
            return kernels.linear(in[0], {in[1], in[2]}, rectified);
          },
          [&](const Inputs& in) {
            const at::Tensor y = at::linear(in[0], in[1], in[2]);
            return rectified ? y.relu() : y;
          });
    });
  }
}

TEST(Kernels, AddAndNormAgreesWithAten) {
  const DropoutMask mask(0.3, 9);
  for_each_row_count([&](std::int64_t rows) {
    const at::Tensor scales = factors(mask, rows * 37).view({rows, 37});
    expect_agreement(
        {at::randn({rows, 24}), at::randn({37, 24}), at::randn(37), at::randn({rows, 37}) + 5,
         at::randn(37), at::randn(37)},
        [&](const Kernels& kernels, const Inputs& in) {
          return kernels.add_and_norm(in[0], {in[1], in[2]}, mask, {in[3]}, {in[4], in[5]}).exact;
        },
        [&](const Inputs& in) {
          return at::layer_norm(at::linear(in[0], in[1], in[2]) * scales + in[3], 37, in[4], in[5]);
        });
  });
}

TEST(Kernels, PreNormSublayerAgreesWithAten) {
  for_each_row_count([&](std::int64_t rows) {
    expect_agreement(
        {at::randn({rows, 37}) + 5, at::randn({37, 37}), at::randn(37), at::randn(37),
         at::randn(37)},
        [&](const Kernels& kernels, const Inputs& in) {
          const Hidden x = kernels.layer_norm(in[0], {in[3], in[4]});
          const Hidden y = kernels.add_and_norm(x.exact, {in[1], in[2]}, {}, x, {in[4], in[3]});
          return at::cat({y.exact, y.sum});
        },
        [&](const Inputs& in) {
          const at::Tensor sum =
              in[0] + at::linear(at::layer_norm(in[0], 37, in[3], in[4]), in[1], in[2]);
          return at::cat({at::layer_norm(sum, 37, in[4], in[3]), sum});
        });
  });
}

TEST(Kernels, ActivationsAgreeWithAten) {
  at::manual_seed(1);
  const auto expect = [](Activation activation,
                         const std::function<at::Tensor(const Inputs&)>& aten) {
    expect_agreement(
        {3 * at::randn({50, 37})},
        [&](const Kernels& kernels, const Inputs& in) {
          return kernels.activate(in[0], activation);
        },
        aten);
  };
  expect(Activation::swish, [](const Inputs& in) { return in[0] * in[0].sigmoid(); });
  expect(Activation::gelu, [](const Inputs& in) { return at::gelu(in[0]); });
  expect(Activation::gelu_tanh, [](const Inputs& in) { return at::gelu(in[0], "tanh"); });
}

TEST(Kernels, ScoreLabelsAsLogSoftmaxDoes) {
  for_each_row_count([](std::int64_t rows) {
    const at::Tensor hidden = at::randn({rows, 16});
    const OutputLayer layer{at::randn({203, 16}), at::randn(203)};
    const at::Tensor labels = at::randint(203, {rows}, at::kLong);
    const at::Tensor expected = -at::cross_entropy_loss(
        at::linear(hidden, layer.embedding, layer.bias), labels, {}, at::Reduction::None);
    expect_close(fused_cpu_kernels().score(hidden, layer, labels), expected);
    expect_close(reference_kernels().score(hidden, layer, labels), expected);
  });
}

TEST(Kernels, RoundBothSidesOfAProductIn16BitsAndNothingElse) {
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    for_each_row_count([type](std::int64_t rows) {
      const auto rounded = [type](const at::Tensor& x) { return x.to(type).to(at::kFloat); };
      const Inputs in{at::randn({rows, 24}), at::randn({37, 24}), at::randn(37)};
      const Inputs actual = differentiate(in, [type](const Inputs& leaves) {
        return fused_cpu_kernels(type).linear(leaves[0], {leaves[1], leaves[2]}, true);
      });
      at::manual_seed(2);
      const at::Tensor passed = at::randn({rows, 37}) * actual[0].gt(0);
      expect_close(actual[0], at::linear(rounded(in[0]), rounded(in[1]), in[2]).relu());
      expect_close(actual[1], rounded(passed).mm(rounded(in[1])));
      expect_close(actual[2], rounded(passed).t().mm(rounded(in[0])));
      expect_close(actual[3], passed.sum(0));
    });
  }
}

TEST(Kernels, EmbedAgreesWithAtenAlsoForRepeatedTokensAndTheStart) {
  at::manual_seed(1);
  const InputTokens input{{3, InputTokens::start, 3, 39, 0, 3}, {0, 0, 1, 2, 3, 1}};
  const at::Tensor sinusoids = at::randn({4, 24});
  const at::Tensor start = at::randn(24);
  expect_agreement(
      {at::randn({40, 24})},
      [&](const Kernels& kernels, const Inputs& in) {
        return kernels.embed({in[0], sinusoids, 3, start}, input, {}, at::kFloat).exact;
      },
      [&](const Inputs& in) {
        return 3 * at::embedding(at::cat({start.unsqueeze(0), in[0]}),
                                 at::tensor(input.tokens) + 1) +
               at::embedding(sinusoids, at::tensor(input.positions));
      });
}

TEST(Kernels, FindTheClassesThatTopKFinds) {
  at::manual_seed(1);
  for (const auto& [classes, count] : {std::pair(3, 3), std::pair(203, 10), std::pair(1024, 40)}) {
    const at::Tensor hidden = 4 * at::randn({9, 16});
    const OutputLayer layer{at::randn({classes, 16}), at::randn(classes)};
    const auto [values, places] =
        at::linear(hidden, layer.embedding, layer.bias).log_softmax(1).topk(count);
    for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      const BestClasses best = fused_cpu_kernels().best_classes(hidden, layer, count);
      expect_close(best.log_probabilities, values);
      EXPECT_TRUE(best.classes.equal(places)) << hwy::TargetName(target);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Kernels, AttentionDropsTheWeightsThatItsMaskNames) {
  at::manual_seed(1);
  const DropoutMask mask(0.3, 5);
  const AttentionPattern pattern{{0, 3, 14}, {0, 10, 19}, 2};
  const at::Tensor scales =
      factors(mask, std::int64_t{14} * 2 * attention_mask_stride).view({14, 2, -1});
  expect_agreement(
      {at::randn({14, 16}), at::randn({19, 16}), at::randn({19, 16})},
      [&](const Kernels& kernels, const Inputs& in) {
        return kernels.attention({in[0], at::cat({in[1], in[2]}, 1)}, pattern, mask);
      },
      [&](const Inputs& in) {
        Inputs sentences;
        for (const int i : {0, 1}) {
          const auto part = [i](const at::Tensor& rows, const Offsets& offsets) {
            return rows.slice(0, offsets[i], offsets[i + 1])
                .flatten(1)
                .unflatten(1, {2, -1})
                .transpose(0, 1);
          };
          const at::Tensor scores =
              part(in[0], pattern.queries).bmm(part(in[1], pattern.keys).mT()) / std::sqrt(8);
          const at::Tensor kept =
              scores.softmax(2) * part(scales, pattern.queries).narrow(2, 0, scores.size(2));
          sentences.push_back(kept.bmm(part(in[2], pattern.keys)).transpose(0, 1).flatten(1));
        }
        return at::cat(sentences);
      });
}

TEST(Kernels, PassTheStartUpCheckOnTheCpuInEachPrecision) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    EXPECT_NO_THROW(check_kernels(fused_cpu_kernels(type), at::kCPU, type, 32)) << type;
  }
}

TEST(DropoutMask, KeepsTheMeanAndIsIndependentAcrossPlacesAndKeys) {
  constexpr std::int64_t count = 1 << 20;
  const at::Tensor noise = factors({0.3, RandomKey{}.child(1).bits}, count) - 1;
  const at::Tensor other = factors({0.3, RandomKey{}.child(2).bits}, count) - 1;
  const double tolerance = 4 * std::sqrt(0.3 / 0.7 / count);
  EXPECT_NEAR(noise.mean().item<double>(), 0, tolerance);
  EXPECT_NEAR(noise.eq(-1).to(at::kDouble).mean().item<double>(), 0.3, tolerance);
  EXPECT_NEAR((noise * other).mean().item<double>(), 0, tolerance);
  for (const int lag : {1, 2, 128, 512})
    EXPECT_NEAR((noise * noise.roll(lag)).mean().item<double>(), 0, tolerance);
}

}  // namespace
}  // namespace lockstep::test

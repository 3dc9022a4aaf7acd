#include "apps/transformer/transformer.hpp"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/Event.h>
#include <hwy/targets.h>
#include <torch/csrc/autograd/autograd.h>

#include "apps/transformer/cached_decoder.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

using namespace transformer;
using Inputs = std::vector<at::Tensor>;

void expect_close(const at::Tensor& actual, const at::Tensor& expected) {
  ASSERT_EQ(actual.sizes(), expected.sizes());
  const auto scale = expected.abs().max().item<double>();
  EXPECT_LE((actual - expected).abs().max().item<double>(), 2e-5 * scale + 1e-7);
}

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
          const Losses losses = kernels.output_loss(in[0], {in[1], bias}, labels, epsilon);
          expect_close(losses.nll, cross_entropy(inputs, 0));
          return losses.smoothed;
        },
        [&, epsilon = smoothing](const Inputs& in) { return cross_entropy(in, epsilon); });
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
          return kernels.add_and_norm(in[0], {in[1], in[2]}, mask, in[3], {in[4], in[5]}).exact;
        },
        [&](const Inputs& in) {
          return at::layer_norm(at::linear(in[0], in[1], in[2]) * scales + in[3], 37, in[4], in[5]);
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

constexpr nmt::ModelConfig small{
    .encoder = {2, 48, 2}, .decoder = {2, 48, 2}, .width = 32, .vocabulary = 50};

/// The loss and all gradients of a model with fixed weights.
Inputs gradients_of(const nmt::ModelConfig& config, const std::vector<torch::Tensors>& batches) {
  at::manual_seed(1);
  Transformer model(config);
  Inputs results{at::zeros({})};
  for (const torch::Tensors& batch : batches) results[0] = results[0] + model.loss(batch, {7}).sum;
  results[0].backward();
  for (const at::Tensor& parameter : model.parameters()) results.push_back(parameter.grad());
  return results;
}

torch::Tensors random_batch(const std::vector<std::int64_t>& sources,
                            const std::vector<std::int64_t>& targets) {
  torch::Tensors batch{{"source_lengths", at::tensor(sources)},
                       {"target_lengths", at::tensor(targets)}};
  for (const std::string side : {"source", "target"}) {
    batch[side] = at::randint(small.vocabulary,
                              {batch[side + "_lengths"].sum().item<std::int64_t>()}, at::kLong);
  }
  return batch;
}

void expect_all_close(const Inputs& actual, const Inputs& expected) {
  for (std::size_t i = 0; i < expected.size(); ++i) expect_close(actual.at(i), expected[i]);
}

TEST(Transformer, HasTheSameGradientWithFusedAndReferenceKernels) {
  at::manual_seed(3);
  const torch::Tensors batch = random_batch({4, 11, 1, 20}, {6, 9, 3, 17});
  nmt::ModelConfig fused = small;
  fused.dropout = 0.2;
  fused.attention_dropout = 0.3;
  fused.activation_dropout = 0.1;
  fused.label_smoothing = 0.1;
  nmt::ModelConfig reference = fused;
  reference.fused_kernels = false;
  expect_all_close(gradients_of(fused, {batch}), gradients_of(reference, {batch}));
}

TEST(Transformer, HasTheSameBitsOnAnyNumberOfThreads) {
  at::manual_seed(3);
  // Several stretches of rows, whose ends move with the number of threads.
  const torch::Tensors batch =
      random_batch(std::vector<std::int64_t>(70, 17), std::vector<std::int64_t>(70, 19));
  nmt::ModelConfig config = small;
  config.activation = nmt::Activation::gelu;
  config.dropout = config.attention_dropout = config.activation_dropout = 0.1;
  const int usual = at::get_num_threads();
  at::set_num_threads(1);
  const Inputs expected = gradients_of(config, {batch});
  for (const int threads : {2, 3, 7}) {
    at::set_num_threads(threads);
    EXPECT_TRUE(std::ranges::equal(gradients_of(config, {batch}), expected, &at::Tensor::equal))
        << threads;
  }
  at::set_num_threads(usual);
}

TEST(InitialValues, HaveTheirDistributionsAndMariansSinusoids) {
  at::manual_seed(1);
  const at::Tensor uniform = uniform_weights({500, 500}, 0.3);
  const at::Tensor normal = normal_weights({500, 500}, 0.2);
  EXPECT_NEAR(uniform.abs().max().item<double>(), 0.3, 1e-4);
  EXPECT_NEAR(uniform.square().mean().item<double>(), 0.03, 3e-4);
  EXPECT_NEAR(normal.square().mean().item<double>(), 0.04, 4e-4);
  EXPECT_NEAR(normal.abs().lt(0.2).to(at::kDouble).mean().item<double>(), 0.68, 0.02);
  for (const at::Tensor& zero : {uniform, normal, uniform * normal}) {
    EXPECT_NEAR(zero.mean().item<double>(), 0, 2e-3);
  }
  const at::Tensor angles = at::arange(1024, at::kDouble).unsqueeze(1) /
                            at::pow(10'000, at::arange(0, 48, 2, at::kDouble) / 48);
  EXPECT_TRUE(sinusoids(1024, 48).allclose(at::cat({angles.sin(), angles.cos()}, 1).to(at::kFloat),
                                           0, 1e-7));
}

TEST(Transformer, AddsToGradientsWhereTheyLie) {
  at::manual_seed(3);
  const torch::Tensors batch = random_batch({4, 11}, {6, 9});
  const Inputs expected = gradients_of(small, {batch});
  at::manual_seed(1);
  Transformer model(small);
  Inputs sums;
  for (const at::Tensor& parameter : model.parameters()) {
    sums.push_back(parameter.mutable_grad() = expected.at(1 + sums.size()).clone());
  }
  model.loss(batch, {7}).sum.backward();
  for (std::size_t i = 0; i < sums.size(); ++i) expect_close(sums[i], 2 * expected[1 + i]);
}

TEST(Transformer, GivesBatchesOf10And1000TokensTheGradientOfTheirUnion) {
  at::manual_seed(3);
  const torch::Tensors few = random_batch({4, 7}, {6, 4});
  const torch::Tensors many =
      random_batch(std::vector<std::int64_t>(50, 17), std::vector<std::int64_t>(50, 20));
  torch::Tensors both;
  for (const auto& [name, tensor] : few) both[name] = at::cat({tensor, many.at(name)});
  expect_all_close(gradients_of(small, {few, many}), gradients_of(small, {both}));
}

TEST(Kernels, PassTheStartUpCheckOnTheCpuInEachPrecision) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    EXPECT_NO_THROW(check_kernels(fused_cpu_kernels(type), at::kCPU, type, 32)) << type;
  }
}

TEST(GpuKernels, AgreeWithTheirReferencesForEachPrecisionAndHeadWidth) {
  SKIP_WITHOUT_GPU();
  for (const bool deterministic : {false, true}) {
    at::globalContext().setDeterministicAlgorithms(deterministic, false);
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
      for (const std::int64_t width : {32, 64, 128}) {
        EXPECT_NO_THROW(check_kernels(fused_gpu_kernels(), {at::kCUDA, 0}, type, width))
            << type << ", " << width;
      }
    }
  }
}

/// The result is linear in the values, so this holds only if both passes drop the same weights.
TEST(GpuKernels, DropTheSameFlashAttentionWeightsForwardAndBackward) {
  SKIP_WITHOUT_GPU();
  const at::TensorOptions half = at::device({at::kCUDA, 0}).dtype(at::kHalf);
  const at::Tensor x = at::randn({300, 64}, half);
  const at::Tensor values = at::randn({300, 64}, half).requires_grad_();
  const AttentionPattern pattern{{0, 7, 300}, {0, 7, 300}, 2};
  const AttentionInput input{at::cat({x, x, values}, 1)};
  const at::Tensor result = fused_gpu_kernels().attention(input, pattern, {0.5, 1});
  EXPECT_FALSE(result.equal(fused_gpu_kernels().attention(input, pattern, {})));
  result.backward(result.detach());
  const auto dot = [](const at::Tensor& a, const at::Tensor& b) {
    return (a.to(at::kDouble) * b).sum().item<double>();
  };
  EXPECT_NEAR(dot(values.grad(), values) / dot(result, result), 1, 0.01);
}

/// A model on GPU 0, and a batch that is large enough for LibTorch to split its sums.
class GpuTransformer : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_GPU();
    at::globalContext().setDeterministicAlgorithms(true, false);
    model_.to(gpu_);
  }

  Inputs gradients_in(at::ScalarType type) {
    at::autocast::set_autocast_dtype(at::kCUDA, type);
    at::autocast::set_autocast_enabled(at::kCUDA, type != at::kFloat);
    const at::Tensor loss = model_.loss(batch_, {7}).sum;
    at::autocast::set_autocast_enabled(at::kCUDA, false);
    at::autocast::clear_cache();
    return ::torch::autograd::grad({loss}, model_.parameters());
  }

  at::Device gpu_{at::kCUDA, 0};
  Transformer model_{{.encoder = {1, 64, 2},
                      .decoder = {1, 64, 2},
                      .width = 64,
                      .vocabulary = small.vocabulary,
                      .dropout = 0.1}};
  torch::Tensors batch_ = random_batch({1000, 3, 900, 800, 700}, {700, 1000, 1, 900, 800});
};

TEST_F(GpuTransformer, GivesTheSameBitsEachTime) {
  const std::vector<std::int64_t> captions(300, 19);
  for (const torch::Tensors& batch : {batch_, random_batch(captions, captions)}) {
    batch_ = batch;
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      const Inputs expected = gradients_in(type);
      for (int round = 0; round < 5; ++round) {
        EXPECT_TRUE(std::ranges::equal(gradients_in(type), expected, &at::Tensor::equal)) << type;
      }
    }
  }
}

TEST_F(GpuTransformer, QueuesAWholePassWithoutWaiting) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    gradients_in(type);  // Loading kernels and allocating memory may wait.
    const at::Tensor large = at::zeros({8192, 8192}, gpu_);
    at::Tensor product = at::empty_like(large);
    for (int i = 0; i < 100; ++i) at::mm_out(product, large, large);
    c10::Event ahead(at::kCUDA);
    ahead.record(c10::Stream(c10::Stream::DEFAULT, gpu_));
    gradients_in(type);
    EXPECT_FALSE(ahead.query()) << type;
    ahead.synchronize();
  }
}

TEST(CachedDecoder, ScoresReorderedPrefixesAsTheWholeModelDoes) {
  const std::vector<nmt::Tokens> sources{{5, 6, 0}, {9, 0}, {7, 8, 9, 10, 0}};
  for (const bool fused : {true, false}) {
    nmt::ModelConfig config = small;
    config.fused_kernels = fused;
    at::manual_seed(1);
    Transformer model(config);
    const auto nll = [&](std::size_t sentence, const nmt::Tokens& target) {
      if (target.empty()) return 0.0;
      const torch::Tensors batch{{"source", at::tensor(sources[sentence]).to(at::kLong)},
                                 {"source_lengths", at::tensor(std::ssize(sources[sentence]))},
                                 {"target", at::tensor(target).to(at::kLong)},
                                 {"target_lengths", at::tensor(std::ssize(target))}};
      return model.loss(batch, {}).sum.item<double>();
    };

    const auto decoder = cached_decoder(model);
    decoder->start(sources);
    decoder->step({{{0}, {1}, {2}}}, 1);
    decoder->step({{{0, 0, 11}, {0, 0, 12}, {1, 1, 13}, {2, 2, 14}}}, 1);
    // Sentence 1 is finished, and the prefixes of sentence 0 change places.
    const auto lists = decoder->step({{{0, 1, 21}, {0, 0, 22}, {2, 3, 23}}}, 2);

    const std::vector<std::pair<std::size_t, nmt::Tokens>> prefixes{
        {0, {12, 21}}, {0, {11, 22}}, {2, {14, 23}}};
    for (std::size_t row = 0; row < prefixes.size(); ++row) {
      const auto& [sentence, prefix] = prefixes[row];
      ASSERT_EQ(lists.at(row).size(), 2);
      for (const auto [token, log_probability] : lists[row]) {
        EXPECT_NEAR(log_probability,
                    nll(sentence, prefix) - nll(sentence, {prefix[0], prefix[1], token}), 1e-4);
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::test

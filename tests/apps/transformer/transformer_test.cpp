#include "apps/transformer/transformer.hpp"

#include <ATen/Parallel.h>

#include "apps/transformer/cached_decoder.hpp"
#include "tests/apps/transformer/support.hpp"

namespace lockstep::test {
namespace {

using namespace transformer;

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
  for (const nmt::ModelConfig& config : {fused, with_pre_norm_and_rdrop(fused)}) {
    nmt::ModelConfig reference = config;
    reference.fused_kernels = false;
    expect_all_close(gradients_of(config, {batch}), gradients_of(reference, {batch}));
  }
}

TEST(Transformer, HasThePlainLossUnderRDropOnlyWhereItsTwoPassesAgree) {
  at::manual_seed(3);
  const torch::Tensors batch = random_batch({4, 11, 1}, {6, 9, 3});
  nmt::ModelConfig config = small;
  config.rdrop_alpha = 5;
  expect_all_close(gradients_of(config, {batch}), gradients_of(small, {batch}));

  // The passes do not depend on alpha, so the loss is a straight line in it.
  config.dropout = 0.3;
  const auto loss_with = [&](double alpha) {
    config.rdrop_alpha = alpha;
    return gradients_of(config, {batch})[0].item<double>();
  };
  const double slope = loss_with(2) - loss_with(1);
  EXPECT_GT(slope, 1);
  EXPECT_NEAR(loss_with(6), loss_with(1) + 5 * slope, 1e-3);
}

TEST(Transformer, HasAsManyParametersAsItsConfigCounts) {
  for (nmt::ModelConfig config : {small, with_pre_norm_and_rdrop(small)}) {
    config.decoder = {1, 24, 4};
    std::int64_t count = 0;
    for (const at::Tensor& parameter : Transformer(config).parameters()) count += parameter.numel();
    EXPECT_EQ(config.parameters(), count);
  }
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
  for (const nmt::ModelConfig& each : {config, with_pre_norm_and_rdrop(config)}) {
    at::set_num_threads(1);
    const Inputs expected = gradients_of(each, {batch});
    for (const int threads : {2, 3, 7}) {
      at::set_num_threads(threads);
      EXPECT_TRUE(std::ranges::equal(gradients_of(each, {batch}), expected, &at::Tensor::equal))
          << threads;
    }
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

    const auto decoder = cached_decoder(Ensemble(model));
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

TEST(CachedDecoder, BansATokenOfAShortlistByItsOwnNumber) {
  Transformer model(small);
  const auto decoder = cached_decoder(Ensemble(model), {3, 9});
  for (const auto& [banned, uniform, expected] :
       {std::tuple(3, 0.0, 9), {9, 0.999999, 3}, {0, 0.0, 3}, {1, 0.999999, 9}}) {
    decoder->start({{{5, 0}}});
    EXPECT_EQ(decoder->draw({{{0}}}, {{uniform}}, {.temperature = 1000}, banned).at(0).token,
              expected);
  }
}

}  // namespace
}  // namespace lockstep::test

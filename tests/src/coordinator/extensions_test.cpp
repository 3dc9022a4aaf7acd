#include <numeric>

#include "futures/wire.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

Bytes words(std::string_view text) { return {bytes_of(text).begin(), bytes_of(text).end()}; }

std::vector<float> floats_of(const HostTensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

void take_updates(Coordinator& replicas, int first, int last) {
  for (int update = first; update <= last; ++update) {
    replicas.step(batches(update, 5));
    replicas.update();
  }
}

class Extended : public OnPool {};
RUN_ON(cpu, Cpu, Extended, 3);
RUN_ON(stand_in, StandIn, Extended, 3);
RUN_ON(gpu, Gpu, Extended, 3);

TEST_P(Extended, RunsCallsOnOneRankOrAllInTheirTurn) {
  Coordinator replicas = start(on_pool());
  auto one = replicas.call(1, "greet", words("hello ")).then(futures::decode<std::string>);
  auto before = replicas.call_all("tail");
  auto forward = replicas.forward(replicas.prepare_batches(batches(0, 5)));
  auto update = replicas.update_async();
  auto after = replicas.call_all("tail");

  EXPECT_EQ(one.get(), "hello 1");
  const Bytes trained = replicas.model_state().at("tail.weight").data;
  EXPECT_TRUE(after.get() == std::vector(3, trained));
  EXPECT_FALSE(before.get().front() == trained);
  EXPECT_THAT([&] { replicas.call(0, "great"); }, fails_with<UsageError>("'great'", "greet"));
}

TEST_P(Extended, ExchangesTensorsWithinACall) {
  Coordinator replicas = start(on_pool());
  const std::vector<Bytes> replies = replicas.call_all("exchange").get();
  EXPECT_TRUE(replies == std::vector(3, replies.front()));

  const auto tensors = futures::decode<std::vector<HostTensor>>(replies.front());
  std::vector<float> mean(150'000);
  std::iota(mean.begin(), mean.end(), 1000);
  ASSERT_EQ(tensors.size(), 6);
  EXPECT_TRUE(floats_of(tensors[0]) == mean);
  EXPECT_EQ(tensors[1].values<std::int64_t>()[0], 0 + 1 + 2);
  EXPECT_THAT(floats_of(tensors[2]), testing::ElementsAre(2000, 2001));
  EXPECT_THAT(floats_of(tensors[3]), testing::IsEmpty());
  EXPECT_THAT(floats_of(tensors[4]), testing::ElementsAre(1000));
  EXPECT_THAT(floats_of(tensors[5]), testing::ElementsAre(2000, 2001));
}

TEST_P(Extended, NamesARankThatDisagreesInACallAndTrainsOn) {
  Coordinator replicas = start(on_pool());
  const auto call = [&](const char* how) {
    return [&replicas, how] { replicas.call_all("misbehave", words(how)).get(); };
  };
  EXPECT_THAT(call("leaves"), fails_with<ReplicaError>("'a'", "replica 1 has left the call"));
  EXPECT_THAT(call("throws"), fails_with<ReplicaError>("a bad call"));
  EXPECT_THAT(call("strays"), fails_with<ReplicaError>("own thread"));
  EXPECT_THAT(call("renames"), fails_with<ReplicaError>("'a'", "'b'"));
  EXPECT_THAT(call("reshapes"), fails_with<ReplicaError>("'a'", "replica 1, [3]", "[2]"));
  EXPECT_THAT([&] { replicas.call(0, "misbehave").get(); },
              fails_with<ReplicaError>("use call_all"));

  Coordinator alone = start({.replicas = 1});
  for (Coordinator* each : {&replicas, &alone}) take_updates(*each, 0, 1);
  EXPECT_TRUE(replicas.model_state() == alone.model_state());
  EXPECT_THAT(call("dies"), fails_with<ReplicaLost>("replica 1", "SIGKILL"));
}

TEST_P(Extended, ShowsTheHookTheWholeGradientBeforeClipping) {
  Coordinator replicas = start(on_pool({.clip_norm = 1e-3, .bucket_bytes = 8192}), "hook");
  for (const int count : {2, 5}) {
    replicas.step(batches(0, count));
    UpdateResult result = replicas.update();
    EXPECT_NEAR(result.metrics["norm"] / result.grad_norm, 1, 1e-12);
    EXPECT_EQ(result.metrics["tensors"], count == 2 ? 2 : 3);  // Only batch 2 uses "rare".
  }
}

TEST_P(Extended, DiscardsAnUpdateWhoseHookThrows) {
  Coordinator replicas = start(on_pool(), "hook");
  const std::string before = fingerprint(replicas.save_checkpoint());
  replicas.step(batches(0, 5));
  EXPECT_THAT([&] { replicas.update({.grad_denom = 1e-9}); },
              fails_with<ReplicaError>("the hook objects"));
  EXPECT_EQ(fingerprint(replicas.save_checkpoint()), before);
  replicas.step(batches(0, 5));
  EXPECT_EQ(replicas.update().updates.applied, 1);
}

TEST_P(Extended, ShardsAndCheckpointsAnOptimizerOfTheUsers) {
  const CustomOptimizer custom{
      "heavy_ball", 1e-3, {"count", "b", "c", "velocity"}, {{"momentum", 0.9}}};
  Coordinator replicas =
      start(on_pool({.optimizer = custom, .clip_norm = 5, .bucket_bytes = 8192}));
  Coordinator alone = start({.optimizer = Sgd{1e-3, 0.9}, .clip_norm = 5, .replicas = 1});
  take_updates(alone, 0, 3);
  take_updates(replicas, 0, 1);
  replicas.resize(2);
  take_updates(replicas, 2, 3);

  EXPECT_TRUE(replicas.model_state() == alone.model_state());
  const TensorMap state = replicas.optimizer_state();
  EXPECT_TRUE(state.at("head.weight.velocity") ==
              alone.optimizer_state().at("head.weight.momentum_buffer"));
  EXPECT_THAT(floats_of(state.at("tail.weight.count")), testing::Each(4));
}

TEST_P(Extended, GivesTheBitsOfOneReplicaUnderAdagradAndAmsGrad) {
  const CoordinatorOptions options{
      .optimizer = Adagrad{.lr_decay = 0.1, .initial_accumulator_value = 0.5},
      .groups = {{"head", {"head.*"}, Adam{.beta2 = 0.5, .amsgrad = true}}}};
  Coordinator replicas = start(on_pool(options));
  Coordinator alone = start(Pool().with(options));
  take_updates(alone, 0, 3);
  take_updates(replicas, 0, 1);
  replicas.resize(2);
  take_updates(replicas, 2, 3);
  EXPECT_EQ(fingerprint(replicas.save_checkpoint()), fingerprint(alone.save_checkpoint()));
}

TEST_P(Extended, KeepsTheMovingAverageOfItsClosedForm) {
  constexpr double decay = 0.75;
  constexpr int updates = 4;
  Coordinator replicas = start(on_pool({.average_decay = decay, .bucket_bytes = 8192}));
  std::vector<double> expected(tail_size);
  for (int t = 0; t <= updates; ++t) {
    if (t > 0) take_updates(replicas, t, t);
    if (t == 2) replicas.resize(2);
    const double share = std::pow(decay, updates - t) * (t == 0 ? 1 : 1 - decay);
    const std::vector<float> weights = floats_of(replicas.model_state().at("tail.weight"));
    for (int i = 0; i < tail_size; ++i) expected[i] += share * weights[i];
  }
  const TensorMap averaged = replicas.model_state(Weights::averaged);
  EXPECT_THAT(floats_of(averaged.at("tail.weight")),
              testing::Pointwise(testing::FloatNear(1e-8F), expected));

  const std::string before = fingerprint(replicas.save_checkpoint());
  const double loss = replicas.evaluate(batches(9, 4), Weights::averaged).loss;
  EXPECT_THROW(replicas.evaluate({Samples{.fault = Fault::prepare_throws}}, Weights::averaged),
               ReplicaError);
  EXPECT_EQ(fingerprint(replicas.save_checkpoint()), before);
  EXPECT_NE(replicas.evaluate(batches(9, 4)).loss, loss);
  replicas.set_model_state(averaged);
  EXPECT_EQ(replicas.evaluate(batches(9, 4)).loss, loss);
}

TEST(Extensions, StartTheAverageAfreshWithNewWeights) {
  Coordinator replicas = start({.average_decay = 0.9, .replicas = 2});
  const TensorMap other = start({.seed = 2, .replicas = 1}).model_state();
  replicas.set_model_state(other);
  EXPECT_TRUE(replicas.model_state(Weights::averaged) == other);
}

TEST(Extensions, ValidateOverTheWholeSetOnRankZero) {
  BatchResult result = start({.reducers = {{"samples", reduce::max}}, .replicas = 3}, "whole_set")
                           .evaluate(batches(0, 7));
  EXPECT_EQ(result.metrics["rank_0_saw"], 7);
  EXPECT_EQ(result.metrics["samples"], 5);
  EXPECT_EQ(result.sample_size, 13);
}

TEST(Extensions, AreRefusedIfTheyMakeNoSense) {
  const auto with = [](const CoordinatorOptions& options) {
    return [=] { start(Pool().with(options)); };
  };
  EXPECT_THAT(with({.optimizer = CustomOptimizer{"lion"}}),
              fails_with<UsageError>("'lion'", "heavy_ball"));
  EXPECT_THAT(with({.optimizer = CustomOptimizer{"heavy_ball", 1, {"step"}}}),
              fails_with<UsageError>("'step'", "taken"));
  EXPECT_THAT(with({.optimizer = Adagrad{.eps = 0}}), fails_with<UsageError>("eps"));
  EXPECT_THAT(with({.average_decay = 1}), fails_with<UsageError>("average_decay"));
  EXPECT_THAT([] { start({.replicas = 1}).model_state(Weights::averaged); },
              fails_with<UsageError>("average_decay"));
}

}  // namespace
}  // namespace lockstep::test

#include <cmath>
#include <numeric>

#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/regression.hpp"

namespace lockstep::test {
namespace {

/// Batch counts that 2, 3, 5 and 8 replicas do not divide, and some below them.
constexpr std::array batch_counts{7, 1, 13, 2, 4, 11};

/// All that a run shows and stores.
struct Trace {
  std::vector<double> numbers;
  TensorMap model;
  TensorMap optimizer;

  friend bool operator==(const Trace&, const Trace&) = default;
};

void train(Coordinator& replicas, int from, int to, Trace& trace) {
  for (int update = from; update < to; ++update) {
    trace.numbers.push_back(replicas.step(batches(update, batch_counts.at(update))).loss);
    trace.numbers.push_back(replicas.update().grad_norm);
    trace.numbers.push_back(replicas.evaluate(batches(99, 5)).loss);
  }
  trace.model = replicas.model_state();
  trace.optimizer = replicas.optimizer_state();
}

Trace train(CoordinatorOptions options) {
  options.clip_norm = 10;
  Coordinator replicas = start(options);
  Trace trace;
  train(replicas, 0, batch_counts.size(), trace);
  return trace;
}

std::vector<float> weights_of(const TensorMap& state) {
  std::vector<float> weights;
  for (const char* name : {"head.weight", "tail.weight"}) {
    std::ranges::copy(state.at(name).values<float>(), std::back_inserter(weights));
  }
  return weights;
}

double distance(std::span<const float> a, std::span<const float> b) {
  const auto squared = [](double x, double y) { return (x - y) * (x - y); };
  return std::sqrt(std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(), squared));
}

/// Whatever the back end, the expected bits are those of one replica on the CPU.
class AnyReplicaCount : public OnPool {};
RUN_ON(cpu, Cpu, AnyReplicaCount, 1, 2, 3, 5, 8);
RUN_ON(stand_in, StandIn, AnyReplicaCount, 1, 2, 3, 4, 5, 6, 7, 8);
RUN_ON(gpu, Gpu, AnyReplicaCount, 1, 2, 3);

TEST_P(AnyReplicaCount, GivesTheSameBitsWithAnyBucketSize) {
  const Trace expected = train({.replicas = 1});
  for (const std::size_t bucket_bytes : {1, 12'288, 1 << 20}) {
    EXPECT_TRUE(train(on_pool({.bucket_bytes = bucket_bytes})) == expected) << bucket_bytes;
  }
}

TEST_P(AnyReplicaCount, ResumesToTheSameBits) {
  const TemporaryDirectory folder;
  Trace trace;
  Coordinator first = start({.seed = 5, .clip_norm = 10, .replicas = 3});
  train(first, 0, 3, trace);
  write_checkpoint(folder / "saved", first.save_checkpoint());

  Coordinator second = start(on_pool({.clip_norm = 10, .bucket_bytes = 8192}));
  second.load_checkpoint(read_checkpoint(folder / "saved"));
  train(second, 3, batch_counts.size(), trace);
  EXPECT_TRUE(trace == train({.seed = 5, .replicas = 1}));
}

TEST_P(AnyReplicaCount, GivesTheSameBitsHoweverAnUpdateIsSplitIntoSteps) {
  const auto state_after = [](const Pool& pool, const std::vector<int>& steps,
                              const char* config = "dropout") {
    Coordinator replicas = start(pool.with({.optimizer = Sgd{}, .bucket_bytes = 8192}), config);
    const std::vector<Batch> all = batches(0, 13);
    auto next = all.begin();
    for (const int size : steps) {
      replicas.step({next, next + size});
      replicas.evaluate(batches(99, 3));  // It must disturb nothing.
      next += size;
    }
    replicas.update();
    return replicas.model_state();
  };
  const TensorMap in_one_step = state_after({}, {13});
  EXPECT_TRUE(state_after(GetParam(), {3, 0, 1, 7, 2}) == in_one_step);
  // Most of these steps continue a sum that is one whole subtree, and lies in the model's gradient.
  EXPECT_TRUE(state_after(GetParam(), {1, 1, 2, 3, 6}, "dropout lends") == in_one_step);
}

TEST(Coordinator, GivesTheSameBitsWhetherOrNotTheModelLendsItsGradients) {
  for (CoordinatorOptions options : {CoordinatorOptions{.reduction = Reduction::fast},
                                     CoordinatorOptions{.compression = Compression::fp16}}) {
    options.replicas = 2;
    options.bucket_bytes = 8192;
    const auto state_after = [&](const char* config) {
      Coordinator replicas = start(options, config);
      for (const int first : {0, 3}) replicas.step(batches(first, 3));
      replicas.update();
      return replicas.model_state();
    };
    EXPECT_TRUE(state_after("dropout lends") == state_after("dropout"));
  }
}

TEST_P(AnyReplicaCount, GivesBatchesOf10And1000TheGradientOfTheirUnion) {
  Coordinator replicas = start(on_pool({.optimizer = Sgd{.lr = 1}}), "plain");
  const std::vector<float> before = weights_of(replicas.model_state());
  std::vector<double> gradient(before.size());
  for (int n = 0; n < 1010; ++n) {
    const auto [input, target] = sample(n);
    const double error =
        std::inner_product(input.begin(), input.end(), before.begin(), 0.0) - target;
    for (std::size_t i = 0; i < input.size(); ++i) gradient[i] += error * input[i] / 1010;
  }

  EXPECT_EQ(replicas.step({Samples{0, 10}, Samples{10, 1000}}).sample_size, 1010);
  const double norm = replicas.update().grad_norm;
  const std::vector<float> after = weights_of(replicas.model_state());
  for (std::size_t i = 0; i < before.size(); ++i)
    ASSERT_NEAR(before[i] - after[i], gradient[i], 1e-6);
  EXPECT_NEAR(norm, distance(before, after), 1e-5);
}

TEST_P(AnyReplicaCount, StartsEveryBatchFromTheUpdatesBuffersAndKeepsTheFirstOnes) {
  Coordinator replicas = start(on_pool());
  EXPECT_EQ(replicas.step({Samples{5}, Samples{60}, Samples{700}}).metrics["visits"], 0);
  replicas.update();
  EXPECT_EQ(replicas.evaluate({Samples{1}, Samples{2}}).metrics["visits"], 2 * 5);
  EXPECT_EQ(replicas.step({Samples{10}, Samples{60}, Samples{700}}).metrics["visits"], 3 * 5);
  replicas.update();
  EXPECT_EQ(replicas.model_state()["visits"].values<std::int64_t>()[0], 15);
}

TEST_P(AnyReplicaCount, GivesTheSameBitsWithAllCallsInFlight) {
  Coordinator replicas = start(on_pool({.clip_norm = 10}));
  std::vector<PreparedBatches> prepared(batch_counts.size());
  for (int i = 0; i < std::ssize(prepared); ++i)
    prepared[i] = replicas.prepare_batches(batches(i, batch_counts.at(i)));
  for (const PreparedBatches& each : prepared) {
    replicas.forward(each);
    replicas.update_async();
  }
  EXPECT_TRUE(replicas.model_state() == train({.replicas = 1}).model);
  EXPECT_THAT([&] { replicas.forward(prepared[0]).get(); }, fails_with<UsageError>("used already"));
}

TEST(Coordinator, GivesOtherWeightsForAnotherSeed) {
  // Before any update, since dropout would part them anyway.
  EXPECT_FALSE(start({.seed = 1}).model_state() == start({.seed = 2}).model_state());
}

TEST(Coordinator, DrawsAKeyForEachSeedUpdateAndBatch) {
  Coordinator replicas = start({.optimizer = Sgd{.lr = 0}, .replicas = 2});
  std::set<double> losses;
  const auto two_batches = [&] {
    for (int i = 0; i < 2; ++i) losses.insert(replicas.step({Samples{}}).loss);
  };
  two_batches();
  replicas.zero_grad();
  two_batches();
  EXPECT_EQ(losses.size(), 2);
  replicas.update();
  two_batches();
  replicas.zero_grad();
  replicas.set_seed(2);
  two_batches();
  EXPECT_EQ(losses.size(), 6);
  replicas.step({Samples{.largest_loss_scale = 0}});
  EXPECT_EQ(replicas.update().outcome, UpdateOutcome::non_finite);
  two_batches();
  EXPECT_EQ(losses.size(), 8);
}

TEST(Coordinator, RunsVerbsOnOneReplica) {
  Coordinator replicas = start({.replicas = 2});
  auto prepared = replicas.call_async<rpc::PrepareBatch>(1, Samples{4, 6});
  auto result = replicas.call_async<rpc::Evaluate>(1);
  prepared.get();
  EXPECT_EQ(result.get().loss, replicas.evaluate({Samples{4, 6}}).loss);
}

TEST(Coordinator, LeavesAParameterThatNoBatchUsedAlone) {
  Coordinator replicas = start({.optimizer = AdamW{.weight_decay = 0.5}, .replicas = 2});
  const auto rare_after = [&](bool used) {
    replicas.step({Samples{}, Samples{.use_rare = used}});
    replicas.update();
    return replicas.model_state()["rare"].values<float>()[0];
  };
  const float stepped = rare_after(true);
  EXPECT_NE(stepped, 1);
  EXPECT_EQ(rare_after(false), stepped);
  TensorMap state = replicas.optimizer_state();
  EXPECT_EQ(state["rare.step"].values<std::int64_t>()[0], 1);
  EXPECT_EQ(state["head.weight.step"].values<std::int64_t>()[0], 2);
}

/// Neighbours in a group share one call of the kernel, but only if their counts agree.
TEST(Coordinator, CorrectsAdamsBiasByEachParametersOwnSteps) {
  const auto weights_with = [](const std::vector<ParameterGroup>& groups) {
    Coordinator replicas = start({.groups = groups, .replicas = 1});
    for (const bool used : {false, true}) {
      replicas.step({Samples{.use_rare = used}});
      replicas.update();
    }
    return replicas.model_state();
  };
  EXPECT_TRUE(weights_with({}) == weights_with({{"apart", {"rare"}}}));
}

/// How far one update of plain SGD moves "head.weight" and "tail.weight".
std::pair<double, double> moves(CoordinatorOptions options, const UpdateOptions& update = {}) {
  options.optimizer = Sgd{.lr = 1};
  options.replicas = 2;
  Coordinator replicas = start(options);
  TensorMap before = replicas.model_state();
  replicas.step({Samples{0, 4}, Samples{4, 4}});
  replicas.update(update);
  TensorMap after = replicas.model_state();
  const auto moved = [&](const char* name) {
    return distance(before[name].values<float>(), after[name].values<float>());
  };
  return {moved("head.weight"), moved("tail.weight")};
}

auto are_near(double head, double tail) {
  return testing::Pair(testing::DoubleNear(head, 1e-4), testing::DoubleNear(tail, 1e-4));
}

TEST(Coordinator, TrainsEachGroupInItsOwnWay) {
  const auto [head, tail] = moves({});
  const double norm = std::hypot(head, tail);
  ASSERT_GT(std::min(head, tail), 2);
  const ParameterGroup plain{"tail", {"tail.*"}};
  const ParameterGroup slow{"tail", {"tail.*"}, Sgd{.lr = 0.5}};
  const ParameterGroup clipped{.name = "tail", .parameters = {"tail.*"}, .clip_norm = 2};
  const ParameterGroup frozen{.name = "tail", .parameters = {"tail.*"}, .frozen = true};

  EXPECT_THAT(moves({.groups = {slow}}), are_near(head, tail / 2));
  EXPECT_THAT(moves({.clip_norm = 2 * norm}), are_near(head, tail));
  EXPECT_THAT(moves({.clip_norm = 1, .groups = {plain}}), are_near(head / norm, tail / norm));
  EXPECT_THAT(moves({.clip_norm = 1, .groups = {clipped}}), are_near(1, 2));
  EXPECT_THAT(moves({.clip_norm = 1, .groups = {frozen}}), are_near(1, 0));
  EXPECT_THAT(moves({.groups = {plain}}, {.groups = {"tail"}}), are_near(0, tail));
  EXPECT_THAT(moves({.groups = {plain}}, {.lrs = {{"tail", 3}}, .lr_scale = 0.5}),
              are_near(head / 2, tail * 1.5));
  EXPECT_THAT(moves({}, {.grad_denom = 32}), are_near(head / 4, tail / 4));
}

TEST(Coordinator, TakesOverAnotherOnesState) {
  Coordinator first = start({.replicas = 2}, "plain");
  Coordinator second = start({.seed = 9, .replicas = 3}, "plain");
  first.step(batches(0, 3));
  first.update();
  second.set_model_state(first.model_state());
  second.set_optimizer_state(first.optimizer_state());
  for (Coordinator* replicas : {&first, &second}) {
    replicas->step(batches(1, 3));
    replicas->update();
  }
  EXPECT_TRUE(first.model_state() == second.model_state());
}

}  // namespace
}  // namespace lockstep::test

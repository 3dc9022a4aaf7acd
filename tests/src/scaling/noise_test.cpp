// The gradient's norms and the noise that is estimated from them.

#include "tests/support/backends.hpp"
#include "tests/support/own_state.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

/// Its weights stay where they are, so that the gradient's distribution does.
GradientNoise noise_of(const Optimizer& still, const std::vector<std::int64_t>& sizes,
                       int updates) {
  Coordinator replicas =
      start({.optimizer = still, .measure_noise = true, .replicas = 2}, "quadratic");
  GradientNoise noise;
  for (int update = 0; update < updates; ++update) {
    std::vector<Batch> list;
    list.reserve(sizes.size());
    // From one update to the next, too, the sizes differ.
    for (const std::int64_t size : sizes) list.push_back(Samples{.count = size * (1 + update % 2)});
    replicas.step(list);
    if (const auto norms = replicas.update().norms) noise.add(*norms, /*base_batches=*/1);
  }
  return noise;
}

/// The elements' variances over their squared means, if the two parts have these weights.
double true_noise_scale(double head_weight, double tail_weight) {
  const double head = head_size * head_weight;
  const double tail = tail_size * tail_weight;
  return (head + tail) * Quadratic::variance /
         (head * std::pow(Quadratic::head_mean, 2) + tail * std::pow(Quadratic::tail_mean, 2));
}

TEST(GradientNoise, FindsTheNoiseScaleOfAQuadraticWhateverTheBatches) {
  const double truth = true_noise_scale(std::pow(Quadratic::head_unit, 2), 1);
  for (const std::vector<std::int64_t>& sizes :
       {std::vector<std::int64_t>{8, 8, 8, 8}, {1, 200, 3, 0, 20}, {8}}) {
    const double estimate = noise_of(Sgd{0}, sizes, 30).noise_scale();
    EXPECT_NEAR(estimate, truth, truth / 10) << testing::PrintToString(sizes);
  }
}

/// Adam divides each element by the root of its mean square, so the head counts again.
TEST(GradientNoise, WeighsTheElementsAsAdamDoes) {
  const auto weight = [](double mean) {
    return 1 / (mean * mean + Quadratic::variance * (1 / 32.0 + 1 / 64.0) / 2);
  };
  const double truth = true_noise_scale(weight(Quadratic::head_mean), weight(Quadratic::tail_mean));
  EXPECT_LT(truth, 0.7 * true_noise_scale(0, 1));
  EXPECT_NEAR(noise_of(Adam{0}, {16, 16}, 100).noise_scale(), truth, truth / 10);
}

TEST(GradientNoise, GivesAGainFromOneToTheScale) {
  const auto gain_of = [](double of_batches, double of_update, double scale) {
    GradientNoise noise;
    noise.add({4, 40, of_batches, of_update}, /*base_batches=*/2);
    return noise.gain(scale);
  };
  // The signal is 1, and the variance of a base batch is 2.
  EXPECT_NEAR(gain_of(5, 2, 8), (2 + 1) / (2 / 8.0 + 1), 1e-12);
  EXPECT_EQ(gain_of(5, 2, 1), 1);
  EXPECT_EQ(gain_of(2, 2, 8), 1);
  EXPECT_EQ(gain_of(2, 3, 8), 1);
  EXPECT_EQ(gain_of(9, 1, 8), 8);
  EXPECT_EQ(gain_of(0, 0, 8), 1);
  EXPECT_EQ(GradientNoise().gain(8), 1);
}

/// The first norms have a signal of 1 and a variance of 40, and the second a signal of 2 alone.
TEST(GradientNoise, FadesOverAThousandOfTheRecipesUpdates) {
  GradientNoise noise;
  for (const GradientNorms& norms : {GradientNorms{4, 40, 5, 2}, {4, 40, 2, 2}}) {
    for (int update = 0; update < 500; ++update) noise.add(norms, /*base_batches=*/2);
  }
  EXPECT_NEAR(noise.noise_scale(), 40 / (1 + 2 * std::exp(1)), 0.01);
}

TEST(GradientNoise, CountsPreconditionedNormsAlikeHoweverLargeTheyAre) {
  const auto after_one_of = [](double size) {
    GradientNoise noise;
    noise.add({4, 40, 5 * size, 2 * size, /*preconditioned=*/true}, /*base_batches=*/2);
    noise.add({4, 40, 2, 2, /*preconditioned=*/true}, /*base_batches=*/2);
    return noise.noise_scale();
  };
  EXPECT_DOUBLE_EQ(after_one_of(1024), after_one_of(1));
}

class Measuring : public OnPool {
 protected:
  static Batch marking(std::uint64_t place, std::int64_t count, float mark) {
    return Samples{.first = place, .count = count, .mark = mark};
  }
};

TEST_P(Measuring, GivesTheNormsOfTheBatchesAndOfTheirMean) {
  Coordinator replicas = start(on_pool({.optimizer = Sgd{}, .measure_noise = true}), "marks");
  replicas.step({marking(0, 1, 2), marking(0, 4, 8), marking(2400, 1, 4)});
  replicas.step({marking(1500, 2, 6)});
  const UpdateResult result = replicas.update();
  EXPECT_GT(result.sync_seconds, 0);
  EXPECT_EQ(result.norms->batches, 4);
  EXPECT_EQ(result.norms->samples, 8);
  EXPECT_EQ(result.norms->of_batches, (4 / 1.0 + 64 / 4.0 + 16 / 1.0 + 36 / 2.0) / 8);
  EXPECT_EQ(result.norms->of_update, (100 + 16 + 36) / 64.0);

  replicas.step({marking(0, 1, 2)});
  EXPECT_FALSE(replicas.update().norms);
  replicas.step({marking(0, 1, HUGE_VALF)});
  EXPECT_FALSE(replicas.update().norms);
  replicas.step({marking(0, 3, 6)});
  const GradientNorms pair = replicas.update().norms.value();
  EXPECT_EQ(pair.of_batches, (4 / 1.0 + 36 / 3.0) / 4);
  EXPECT_EQ(pair.of_update, 64 / 16.0);
}

/// The reference has no loss scale, which is a power of two and so must not show.
TEST_P(Measuring, GivesTheSameBitsOnAnyReplicasAndThroughARestartAndChangesNoWeight) {
  const auto history_of = [](const CoordinatorOptions& options, bool restarts) {
    Coordinator replicas = start(options);
    std::vector<double> norms;
    const std::vector<int> counts{2, 7, 3, 5, 11, 6, 1, 1, 1, 4};
    for (int update = 0; update < std::ssize(counts); ++update) {
      if (restarts && update == 7) replicas.resize(2);
      replicas.step(batches(update, counts[update]));
      const GradientNorms found = replicas.update().norms.value_or(GradientNorms());
      norms.insert(norms.end(), {found.of_batches, found.of_update});
    }
    return std::pair(norms, fingerprint(replicas.model_state()));
  };
  const auto expected = history_of({.measure_noise = true, .replicas = 1}, false);
  EXPECT_EQ(std::ranges::count(expected.first, 0), 2);
  EXPECT_EQ(history_of(on_pool({.precision = Precision::fp16,
                                .measure_noise = true,
                                .bucket_bytes = 8192,
                                .comm_streams = 2}),
                       true),
            expected);
  EXPECT_EQ(history_of({.replicas = 1}, false).second, expected.second);
}

TEST_P(Measuring, LeavesOutWhatIsFrozenAndStartsFromACheckpointWithoutIt) {
  CoordinatorOptions options{
      .groups = {{.name = "fixed", .parameters = {"tail.*"}, .frozen = true}}};
  const Checkpoint unmeasured = start(options, "marks").save_checkpoint();
  EXPECT_TRUE(unmeasured.noise.empty());
  options.measure_noise = true;
  Coordinator replicas = start(on_pool(options), "marks");
  replicas.load_checkpoint(unmeasured);
  replicas.step({marking(0, 1, 2), marking(1, 1, 2)});
  EXPECT_EQ(replicas.update().norms.value().of_batches, 0);
}

TEST_P(Measuring, LeavesOutWhatAdamHasNoScaleForYet) {
  Coordinator replicas = start(on_pool({.measure_noise = true}), "marks");
  for (int update = 0; update < 5; ++update) {
    replicas.step({marking(0, 1, 3), marking(0, 1, 3)});
    replicas.update();
  }
  replicas.step({marking(0, 1, 6), marking(7, 1, 1)});
  EXPECT_NEAR(replicas.update().norms.value().of_batches, (2 * 2 + 0) / 2.0, 1e-4);
}

RUN_ON(cpu, Cpu, Measuring, 3, 5);
RUN_ON(stand_in, StandIn, Measuring, 3);
RUN_ON(gpu, Gpu, Measuring, 3);

}  // namespace
}  // namespace lockstep::test

#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/regression.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

class Numerics : public OnPool {};
RUN_ON(cpu, Cpu, Numerics, 1, 3, 8);
RUN_ON(stand_in, StandIn, Numerics, 1, 2, 3, 8);
RUN_ON(gpu, Gpu, Numerics, 2);

/// One update, whose last batch overflows at any loss scale above `largest`.
UpdateResult update_with(Coordinator& replicas, double largest) {
  std::vector<Batch> list = batches(1, 4);
  list.back() = Samples{.largest_loss_scale = largest};
  replicas.step(list);
  return replicas.update();
}

/// The test model computes in 32 bits, where a power of two changes no digit.
TEST_P(Numerics, DividesTheLossScaleOutBeforeClipping) {
  Coordinator plain = start({.clip_norm = 1, .replicas = 1});
  Coordinator scaled = start(on_pool(
      {.clip_norm = 1, .precision = Precision::fp16, .loss_scaling = {.growth_interval = 2}}));
  for (int update = 0; update < 5; ++update) {
    EXPECT_EQ(scaled.step(batches(update, 5)).loss, plain.step(batches(update, 5)).loss);
    const UpdateResult result = scaled.update();
    EXPECT_EQ(result.loss_scale, 128 << (update / 2));
    EXPECT_EQ(result.grad_norm, plain.update().grad_norm);
  }
  EXPECT_TRUE(scaled.model_state() == plain.model_state());
}

TEST_P(Numerics, SkipsAnOverflowEverywhereAndHalvesTheScaleUntilItFits) {
  Coordinator replicas =
      start(on_pool({.precision = Precision::fp16, .loss_scaling = {.growth_interval = 2}}));
  std::vector<double> scales;
  for (int update = 0; update < 7; ++update) {
    const Checkpoint before = replicas.save_checkpoint();
    const UpdateResult result = update_with(replicas, 32);
    const Checkpoint after = replicas.save_checkpoint();
    const bool fits = result.loss_scale <= 32;
    EXPECT_EQ(result.outcome, fits ? UpdateOutcome::applied : UpdateOutcome::overflow);
    EXPECT_EQ(after.model == before.model, !fits);
    EXPECT_EQ(after.optimizer == before.optimizer, !fits);
    scales.push_back(result.loss_scale);
  }
  EXPECT_THAT(scales, ElementsAre(128, 64, 32, 32, 64, 32, 32));
}

TEST_P(Numerics, ResumesWithItsLossScale) {
  const CoordinatorOptions options{.precision = Precision::fp16, .loss_scaling = {64, 2}};
  Coordinator first = start(options);
  Coordinator second = start(on_pool(options));
  for (int update = 0; update < 2; ++update) update_with(first, 32);
  EXPECT_EQ(first.save_checkpoint().loss_scale, (LossScale{32, 1}));
  second.load_checkpoint(first.save_checkpoint());
  for (int update = 0; update < 3; ++update) {
    EXPECT_EQ(update_with(second, 32).loss_scale, update_with(first, 32).loss_scale);
  }
  EXPECT_TRUE(second.model_state() == first.model_state());
}

TEST_P(Numerics, GivesRoundedWeightsToAModelThatTakesThemAndGathersHalfTheBytes) {
  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    const auto options =
        on_pool({.average_decay = 0.5, .precision = precision, .bucket_bytes = 8192});
    Coordinator exact = start(options, "rounds");
    Coordinator rounded = start(options, "rounds takes_copy awaits");
    for (int update = 0; update < 3; ++update) {
      EXPECT_EQ(rounded.step(batches(update, 5)).loss, exact.step(batches(update, 5)).loss);
      // The parameters fill seven blocks, which each replica but their owner receives.
      EXPECT_EQ(exact.update().exchanged_bytes - rounded.update().exchanged_bytes,
                (GetParam().replicas - 1) * 7 * 1024 * 2);
      EXPECT_EQ(rounded.evaluate(batches(9, 3), Weights::averaged).loss,
                exact.evaluate(batches(9, 3), Weights::averaged).loss);
    }
    EXPECT_TRUE(rounded.model_state() == exact.model_state());
  }
}

TEST(RoundedWeights, AreNotGivenWhereEachReplicaHasWeightsOfItsOwn) {
  const auto weights_after = [](const char* config) {
    Coordinator replicas =
        start({.precision = Precision::bf16, .sync = LocalSgd{2}, .replicas = 2}, config);
    for (int update = 0; update < 3; ++update) {
      replicas.step(batches(update, 2));
      replicas.update();
    }
    return replicas.model_state();
  };
  EXPECT_TRUE(weights_after("rounds takes_copy") == weights_after("rounds"));
}

TEST_P(Numerics, FastReductionAgreesWithOrderedWithinRounding) {
  const auto weights_after = [](CoordinatorOptions options) {
    options.optimizer = Sgd{.lr = 1e-3, .momentum = 0.9};
    options.bucket_bytes = 16'384;
    Coordinator replicas = start(options);
    for (int update = 0; update < 3; ++update) {
      for (const int count : {11, 1, 4}) replicas.step(batches(update * count, count));
      replicas.update();
    }
    return replicas.model_state();
  };
  TensorMap fast = weights_after(on_pool({.reduction = Reduction::fast}));
  TensorMap ordered = weights_after({.replicas = 1});
  for (const char* name : {"rare", "head.weight", "tail.weight"}) {
    EXPECT_THAT(fast[name].values<float>(),
                testing::Pointwise(testing::FloatNear(1e-7F), ordered[name].values<float>()));
  }
  EXPECT_FALSE(fast == ordered);
}

TEST(LossScaling, GivesUpAtItsMinimum) {
  Coordinator replicas =
      start({.precision = Precision::fp16, .loss_scaling = {.initial = 4, .minimum = 2}});
  EXPECT_EQ(update_with(replicas, 0).outcome, UpdateOutcome::overflow);
  const UpdateResult result = update_with(replicas, 0);
  EXPECT_EQ(result.outcome, UpdateOutcome::non_finite);
  EXPECT_EQ(result.loss_scale, 2);
}

TEST(LossScaling, CountsNoEmptyUpdateTowardGrowth) {
  Coordinator replicas = start({.precision = Precision::fp16, .loss_scaling = {64, 1}});
  EXPECT_EQ(replicas.update().outcome, UpdateOutcome::empty);
  EXPECT_EQ(update_with(replicas, HUGE_VAL).loss_scale, 64);
  EXPECT_EQ(update_with(replicas, HUGE_VAL).loss_scale, 128);
}

TEST(LossScaling, IsForFp16Alone) {
  Coordinator replicas = start({.precision = Precision::bf16});
  replicas.load_checkpoint(start({.precision = Precision::fp16}).save_checkpoint());
  const UpdateResult result = update_with(replicas, 0);
  EXPECT_EQ(result.outcome, UpdateOutcome::non_finite);
  EXPECT_EQ(result.loss_scale, 1);
}

TEST(LossScaling, RefusesValuesThatMakeNoSense) {
  const auto starting = [](const LossScaling& scaling) {
    return [scaling] { start({.precision = Precision::fp16, .loss_scaling = scaling}); };
  };
  EXPECT_THAT(starting({.initial = 0}), fails_with<UsageError>("first loss scale"));
  EXPECT_THAT(starting({.growth_interval = 0}), fails_with<UsageError>("growth interval"));
  EXPECT_THAT(starting({.minimum = 0}), fails_with<UsageError>("lowest loss scale"));
}

}  // namespace
}  // namespace lockstep::test

#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/regression.hpp"

namespace lockstep::test {
namespace {

class Frozen : public OnPool {};
RUN_ON(cpu, Cpu, Frozen, 3);
RUN_ON(stand_in, StandIn, Frozen, 2);
RUN_ON(gpu, Gpu, Frozen, 2);

TEST_P(Frozen, AllReplicasReadTheConstantsOfRankZero) {
  for (const Sync& sync : {Sync(AllReduce{}), Sync(LocalSgd{})}) {
    const Reducer spread = [](auto all) { return reduce::max(all) - reduce::min(all); };
    Coordinator pool =
        start(on_pool({.reducers = {{"constant", spread}}, .sync = sync}), "frozen drifting");
    EXPECT_EQ(pool.step(batches(0, 3)).metrics.at("constant"), 0);
    EXPECT_EQ(pool.update().outcome, UpdateOutcome::applied);
  }
}

TEST_P(Frozen, ACheckpointHasOnlyTheirHashAndNeedsTheSameOnes) {
  Coordinator pool = start(on_pool(), "frozen");
  const double constant = pool.evaluate(batches(0, 1)).metrics.at("constant");
  EXPECT_NE(constant, 0);
  const Checkpoint saved = pool.save_checkpoint();
  EXPECT_FALSE(saved.model.contains("constant"));

  Coordinator alike = start({.replicas = 1}, "frozen");
  alike.restart(saved);
  EXPECT_EQ(alike.evaluate(batches(0, 1)).metrics.at("constant"), constant);
  Coordinator other = start({.seed = 2, .replicas = 1}, "frozen");
  EXPECT_THAT([&] { other.load_checkpoint(saved); },
              fails_with<UsageError>("frozen weights of the checkpoint"));
}

TEST_P(Frozen, ARestartThatGivesOthersIsRefused) {
  Coordinator pool = start(on_pool(), "frozen drifting");
  EXPECT_THAT([&] { pool.restart(pool.save_checkpoint()); },
              fails_with<UsageError>("frozen weights of the new replicas"));
}

}  // namespace
}  // namespace lockstep::test

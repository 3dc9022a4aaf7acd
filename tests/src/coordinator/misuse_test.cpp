// Wrong uses of a coordinator that must neither hang nor pass in silence.

#include <array>

#include "tests/support/helpers.hpp"
#include "tests/support/regression.hpp"

namespace lockstep::test {
namespace {

class Misuse : public testing::TestWithParam<Sync> {
 protected:
  Coordinator replicas_ = start({.sync = GetParam(), .replicas = 2});
};
constexpr std::array misused_strategies{"AllReduce", "LocalSgd", "Asynchronous"};
INSTANTIATE_TEST_SUITE_P(Cpu, Misuse, testing::Values(AllReduce{}, LocalSgd{2}, Asynchronous{}),
                         [](const auto& each) { return misused_strategies.at(each.index); });

TEST_P(Misuse, ABlockingCallInAContinuationIsRefusedAndChangesNothing) {
  const Checkpoint before = replicas_.save_checkpoint();
  const std::map<std::string, std::function<void()>> verbs{
      {"update()", [&] { replicas_.update(); }},
      {"step()", [&] { replicas_.step(batches(1, 2)); }},
      {"evaluate()", [&] { replicas_.evaluate(batches(1, 2)); }},
      {"map()", [&] { replicas_.map("greet", {{}}); }},
      {"zero_grad()", [&] { replicas_.zero_grad(); }},
      {"set_seed()", [&] { replicas_.set_seed(9); }},
      {"model_state()", [&] { replicas_.model_state(); }},
      {"save_checkpoint()", [&] { replicas_.save_checkpoint(); }},
      {"restart()", [&] { replicas_.restart(before); }},
      {"resize()", [&] { replicas_.resize(1); }},
      {"starting a Coordinator", [] { start({}); }}};
  for (const auto& [name, verb] : verbs) {
    auto done = replicas_.forward(replicas_.prepare_batches(batches(0, 2)))
                    .then([&run = verb](const BatchResult& /*result*/) { run(); });
    EXPECT_THAT([&] { done.get(); }, fails_with<UsageError>(name, "then()"));
  }
  EXPECT_EQ(fingerprint(replicas_.save_checkpoint()), fingerprint(before));
  EXPECT_EQ(replicas_.update().outcome, UpdateOutcome::applied);
}

TEST_P(Misuse, AnUpdateTellsTheErrorOfAForwardThatWasDropped) {
  replicas_.forward(
      replicas_.prepare_batches({Samples{}, Samples{.fault = Fault::backward_throws}}));
  const UpdateResult failed = replicas_.update();
  EXPECT_EQ(failed.outcome, UpdateOutcome::batch_failed);
  EXPECT_THAT(failed.error, testing::MatchesRegex("replica . failed in forward: a bad gradient"));

  for (int update = 0; update < 2; ++update) {
    replicas_.step(batches(update, 2));
    EXPECT_EQ(replicas_.update().error, "");
  }
}

TEST_P(Misuse, AnUpdateNeedsAGradientFromOneOfItsBatches) {
  const std::string before = fingerprint(replicas_.save_checkpoint());
  const Samples detached{.fault = Fault::uses_no_parameter};
  replicas_.step({detached, detached});
  EXPECT_THAT([&] { replicas_.update(); }, fails_with<ReplicaError>("no parameter got a gradient"));
  EXPECT_EQ(fingerprint(replicas_.save_checkpoint()), before);

  replicas_.step({detached, Samples{}});
  EXPECT_EQ(replicas_.update().outcome, UpdateOutcome::applied);
}

TEST_P(Misuse, PreparedBatchesAreGoodForOneForward) {
  const auto forwarding = [&](const PreparedBatches& given) {
    return [this, given] { replicas_.forward(given); };
  };
  PreparedBatches original = replicas_.prepare_batches(batches(0, 3));
  const PreparedBatches copy = original;
  EXPECT_TRUE(replicas_.holds(copy));
  EXPECT_EQ(replicas_.forward(std::move(original)).get().sample_size, 6);
  EXPECT_FALSE(replicas_.holds(copy));
  EXPECT_THAT(forwarding(copy), fails_with<UsageError>("used already"));
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_THAT(forwarding(original), fails_with<UsageError>("moved from"));
  EXPECT_EQ(replicas_.forward({}).get().sample_size, 0);
  EXPECT_EQ(replicas_.update().outcome, UpdateOutcome::applied);

  const PreparedBatches stale = replicas_.prepare_batches(batches(1, 3));
  replicas_.resize(1);
  EXPECT_THAT(forwarding(stale), fails_with<UsageError>("from before a restart"));
}

TEST(MisuseOfOne, TheBatchesOfAnotherCoordinatorAreRefused) {
  Coordinator ours = start({.replicas = 1});
  Coordinator theirs = start({.replicas = 1});
  // Both count their ids from the same number.
  const PreparedBatches own = ours.prepare_batches(batches(0, 1));
  const PreparedBatches foreign = theirs.prepare_batches(batches(1, 1));
  EXPECT_FALSE(ours.holds(foreign));
  EXPECT_THAT([&] { ours.forward(foreign); }, fails_with<UsageError>("another Coordinator"));
  EXPECT_THAT([&] { ours.call_async<rpc::PrepareBatch>(0, Batch(), rpc::BatchId{-1}); },
              fails_with<UsageError>("id -1"));

  theirs = std::move(ours);
  // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  EXPECT_THAT([&] { ours.update(); }, fails_with<UsageError>("moved from"));
  EXPECT_EQ(theirs.forward(own).get().sample_size, 1);
}

TEST(MisuseOfOne, AContinuationMayBeTheLastOwnerOfItsCoordinator) {
  auto owned = std::make_unique<Coordinator>(start({.replicas = 1}));
  Coordinator& replicas = *owned;
  Future<BatchResult> slow =
      replicas.forward(replicas.prepare_batches({Samples{.fault = Fault::dawdles}}));
  Future<UpdateResult> pending = replicas.update_async();
  Future<void> ended =
      slow.then([last = std::move(owned)](const BatchResult& /*result*/) mutable { last.reset(); });
  ASSERT_TRUE(ended.wait_for(std::chrono::minutes(1)));
  EXPECT_NO_THROW(ended.get());
  EXPECT_TRUE(pending.ready());
}

TEST(MisuseOfOne, AGradientOfExactlyZeroIsAGradient) {
  Coordinator replicas = start({.replicas = 1}, "marks");
  replicas.step({Samples{.mark = 0}});
  const UpdateResult result = replicas.update();
  EXPECT_EQ(result.outcome, UpdateOutcome::applied);
  EXPECT_EQ(result.grad_norm, 0);
}

TEST(MisuseOfOne, AnErrorNamesTheThingThatCausedIt) {
  const CustomOptimizer mistyped{"heavy_ball", 0.1, {"a", "b", "c", "d"}, {{"momentun", 0.5}}};
  Coordinator replicas = start({.optimizer = mistyped, .replicas = 1});
  EXPECT_THAT([&] { replicas.step({Samples{.count = -1}}); },
              fails_with<ReplicaError>("sample_size must be at least 0, not -1"));
  EXPECT_THAT([&] { replicas.evaluate({Samples{.fault = Fault::prepare_throws}}); },
              fails_with<ReplicaError>("failed in prepare: a bad batch"));
  EXPECT_THAT([&] { replicas.evaluate({Samples{.fault = Fault::mistypes_a_key}}); },
              fails_with<ReplicaError>("failed in evaluate", "(std::bad_any_cast)"));
  EXPECT_THAT([&] { replicas.call(0, "misbehave").get(); },
              fails_with<ReplicaError>("failed in call misbehave"));

  replicas.zero_grad();
  replicas.step(batches(0, 1));
  EXPECT_THAT([&] { replicas.update(); },
              fails_with<ReplicaLost>("the keys of the optimizer's options are ['momentun']"));
}

}  // namespace
}  // namespace lockstep::test

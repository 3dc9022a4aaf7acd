// The loop and the recovery, each without the other.

#include <csignal>

#include "src/trainer/recovery.hpp"
#include "src/trainer/training_loop.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

class TrainerParts : public testing::Test {
 protected:
  TemporaryDirectory folder_;
  Data data_;
  Coordinator replicas_ = start({.replicas = 1});
  lockstep::Run run_{
      replicas_,
      data_,
      {.directory = folder_ / "run", .batches_per_update = 3, .max_updates = 4, .max_restarts = 2}};
  UpdateRunner updates_{run_};
  Checkpointer checkpointer_{run_};
};

TEST_F(TrainerParts, TheLoopRunsToTheLimitAndLeavesALossToItsCaller) {
  ASSERT_FALSE(checkpointer_.start());
  TrainingLoop loop(run_, updates_, checkpointer_);
  EXPECT_EQ(loop.run().updates, 4);
  EXPECT_EQ(run_.state.next, (DataPosition{2, 3}));
  EXPECT_EQ(checkpointer_.snapshot_update(), 4);

  run_.state.update = 3;
  ::kill(replicas_.replicas()[0].pid, SIGKILL);
  EXPECT_THROW(loop.run(), ReplicaLost);
}

TEST_F(TrainerParts, RecoveryRewindsTheStateAndGivesUpAtTheLimit) {
  std::vector<std::int64_t> started_at;
  const auto train = [&]() -> TrainingResult {
    started_at.push_back(run_.state.update);
    run_.state.update += 5;
    if (started_at.size() == 2) checkpointer_.take_snapshot();
    run_.state.update += 2;
    throw ReplicaLost(0, "a loss");
  };
  EXPECT_THAT([&] { run_with_recovery(run_, updates_, checkpointer_, train); },
              fails_with<Error>("a loss; giving up at update 13, after 2 restarts"));
  EXPECT_THAT(started_at, testing::ElementsAre(0, 0, 5));
}

TEST(RestartLimit, CountsAgainOnceASnapshotIsPastTheFirstLoss) {
  RestartLimit limit(1);
  EXPECT_TRUE(limit.allows_restart(8, 0));
  EXPECT_TRUE(limit.allows_restart(9, 8));
  EXPECT_FALSE(limit.allows_restart(20, 8));
  EXPECT_FALSE(RestartLimit(0).allows_restart(1, 0));
}

}  // namespace
}  // namespace lockstep::test

// A coordinator on several machines. tests/apps/cluster has the faults of whole machines.

#include <csignal>

#include "src/coordinator/cluster/offer.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/own_state.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

class OnMachines : public OnPool, protected Runs {
 protected:
  /// Each update has two steps, so that subtrees begin in the middle of a machine.
  static Checkpoint state_after_updates(const CoordinatorOptions& options) {
    Coordinator replicas = start(options, "dropout awaits hook frozen");
    for (int update = 0; update < 6; ++update) {
      replicas.step(batches(update, 1 + 3 * update));
      replicas.step(batches(update + 10, 6 - update));
      replicas.update();
    }
    return replicas.save_checkpoint();
  }
};

TEST_P(OnMachines, OfSeveralSizesComeToTheStateOfOneReplica) {
  const Machines machines(GetParam().backend, {2, 3, 1});
  for (const bool measure_noise : {false, true}) {
    const CoordinatorOptions options{.average_decay = 0.5,
                                     .measure_noise = measure_noise,
                                     .bucket_bytes = 24'576,
                                     .comm_streams = 2};
    const Checkpoint found = state_after_updates(machines.with(options));
    const Checkpoint expected = state_after_updates(Pool().with(options));
    EXPECT_TRUE(found.model == expected.model);
    EXPECT_TRUE(found.optimizer == expected.optimizer);
    EXPECT_TRUE(found.noise == expected.noise);
  }
}

RUN_ON(cpu, Cpu, OnMachines, 1);
RUN_ON(stand_in, StandIn, OnMachines, 1);

class ACluster : public testing::Test, protected Runs {
 protected:
  void TearDown() override { replicas_.reset(); }

  Machines machines_{Backend::cpu, {1, 1}};
};

TEST_F(ACluster, GrowsWithoutLosingAnUpdate) {
  Script script;
  script.after[2] = [this] {
    machines_.add({.devices = "cpu", .replicas = 2});
    EXPECT_TRUE(replicas_->can_grow());
  };
  run("run", {.max_updates = 5, .callbacks = {&script}}, machines_.with());
  EXPECT_THAT(logged("run", "replica_started", "rank"), ElementsAre(0, 1, 0, 1, 2, 3));
  EXPECT_THAT(logged("run", "update", "update"), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_TRUE(weights_ == undisturbed({.max_updates = 5}));
}

TEST_F(ACluster, KeepsAMachineThatWouldAddNothingAsASpare) {
  const Coordinator replicas = start(machines_.with({.max_replicas = 2}));
  machines_.add({.devices = "cpu"});
  EXPECT_FALSE(replicas.can_grow());
}

TEST_F(ACluster, NamesTheMachineOfAReplicaThatDiesOrHangs) {
  Coordinator replicas = start(machines_.with({.timeout = std::chrono::seconds(1)}));
  const Checkpoint fresh = replicas.save_checkpoint();
  const std::string who = "replica 1 (CPU of " + replicas.replicas()[1].machine;
  for (const auto& [fault, words] :
       {std::pair(SIGKILL, "killed by SIGKILL"), {SIGSTOP, "kept the others waiting"}}) {
    ::kill(replicas.replicas()[1].pid, fault);
    EXPECT_THAT([&] { replicas.step(batches(0, 2)); }, fails_with<ReplicaLost>(who, words));
    replicas.restart(fresh);
  }
}

TEST_F(ACluster, DismissesAMachineWhoseReplicasCannotStartAndGoesOn) {
  std::shared_future<void> agent;
  Script script;
  script.after[1] = [&] { agent = machines_.add({.devices = "cpu", .worker_program = "false"}); };
  run("run", {.max_updates = 3, .callbacks = {&script}}, machines_.with());
  EXPECT_THAT([&] { agent.get(); }, fails_with<UsageError>("failed to start 3 times", "code 1"));
  EXPECT_TRUE(weights_ == undisturbed({.max_updates = 3}));
}

TEST(Allot, SpreadsTheReplicasThatAreLeftOpenUpToTheCap) {
  const auto open = [](std::size_t seats) { return Offer{std::vector<Seat>(seats)}; };
  const Offer three{std::vector<Seat>(3), /*all_or_none=*/true};
  EXPECT_THAT(allot({open(16), open(2), open(16)}, 0), ElementsAre(16, 2, 16));
  EXPECT_THAT(allot({open(16), open(2), open(16)}, 9), ElementsAre(4, 2, 3));
  EXPECT_THAT(allot({open(4), three, open(4)}, 2), ElementsAre(1, 3, 0));
}

TEST(LaunchedTask, IsThatOfAStepAndNotOfABatchScript) {
  const ScopedVariable task("SLURM_PROCID", "2");
  const ScopedVariable job("SLURM_NTASKS", "4");
  EXPECT_EQ(launched_task().count, 1);
  const ScopedVariable step("SLURM_STEP_NUM_TASKS", "4");
  EXPECT_EQ(launched_task().index, 2);
  const ScopedVariable rank("OMPI_COMM_WORLD_RANK", "0");
  const ScopedVariable size("OMPI_COMM_WORLD_SIZE", "3");
  EXPECT_EQ(launched_task().index, 0);
  EXPECT_EQ(launched_task().count, 3);
}

}  // namespace
}  // namespace lockstep::test

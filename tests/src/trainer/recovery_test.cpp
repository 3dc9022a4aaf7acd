#include <csignal>
#include <future>
#include <random>
#include <thread>

#include "futures/wire.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class Recovery : public OnPool, protected Runs {
 protected:
  /// The usual batch, with a fault that strikes only so many times.
  void plant(Fault fault, std::int64_t epoch, std::int64_t index, int times = 1) {
    auto samples = futures::decode<Samples>(Data().batch(epoch, index));
    samples.fault = fault;
    samples.fuse = folder_ / ("fuse-" + std::to_string(epoch) + "-" + std::to_string(index));
    samples.times = times;
    data_.replaced[{epoch, index}] = samples;
  }

  void signal(int rank, int number) { ::kill(replicas_->replicas().at(rank).pid, number); }

  /// The first pass takes a GPU some seconds.
  static std::chrono::seconds short_timeout() {
    return GetParam().backend == Backend::gpu ? 20s : 2s;
  }
};
RUN_ON(cpu, Cpu, Recovery, 3);
RUN_ON(stand_in, StandIn, Recovery, 3);
RUN_ON(gpu, Gpu, Recovery, 3);

TEST_P(Recovery, GoesBackToTheLatestSnapshotWhenAReplicaDiesInACollective) {
  plant(Fault::crashes, 2, 4);
  run("a", {.max_epochs = 3}, on_pool());
  EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 3}));
  EXPECT_THAT(logged("a", "recovery", "rank"), ElementsAre(1));
  EXPECT_THAT(logged<std::string>("a", "recovery", "cause"), ElementsAre(HasSubstr("SIGKILL")));
  EXPECT_THAT(logged("a", "update", "update"), ElementsAre(1, 2, 3, 4, 4, 5, 6, 7, 8, 9));
  EXPECT_EQ(logged("a", "replica_started", "pid").size(), 6);
}

TEST_P(Recovery, SurvivesALossInASnapshotInValidationAndAtTheEnd) {
  struct : Script {
    void on_finish(const TrainingResult& /*result*/) override { on_update({}); }
  } script;
  for (const int update : {2, 6, 0})
    script.after[update] = [this, update] { signal(update % 3, SIGKILL); };
  run("a", {.max_epochs = 3, .snapshot_interval = 0s, .max_restarts = 1, .callbacks = {&script}},
      on_pool());
  EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 3}));
  EXPECT_THAT(logged("a", "recovery", "from_update"), ElementsAre(1, 5, 9));
}

TEST_P(Recovery, GoesBackToASnapshotOnDiskAndLeavesNoneBehind) {
  Script script;
  for (const int update : {1, 5, 8}) script.after[update] = [this] { signal(1, SIGKILL); };
  TrainerOptions options{
      .max_epochs = 2, .keep_last = 1, .callbacks = {&script}, .snapshots_on_disk = true};
  run("a", options, on_pool());
  options.max_epochs = 3;
  options.snapshot_interval = 0s;
  run("a", options, on_pool());
  EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 3}));
  // The initial weights, a checkpoint, and a snapshot between two checkpoints.
  EXPECT_THAT(logged("a", "recovery", "from_update"), ElementsAre(0, 3, 7));
  const std::vector<std::filesystem::path> left(
      std::filesystem::directory_iterator(folder_ / "a/checkpoints"), {});
  EXPECT_THAT(left, ElementsAre(checkpoint("a", 9)));
}

TEST_P(Recovery, SurvivesAReplicaThatIsStoppedOrHangs) {
  Script script;
  script.after[1] = [this] { signal(2, SIGSTOP); };
  plant(Fault::hangs, 2, 0);
  run("a", {.max_epochs = 2, .callbacks = {&script}}, on_pool({.timeout = short_timeout()}));
  EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 2}));
  EXPECT_THAT(logged("a", "recovery", "rank"), ElementsAre(2, 0));
}

TEST_P(Recovery, RetriesABatchThatRanOutOfMemoryToTheSameBits) {
  plant(Fault::no_memory_in_forward, 1, 1);
  plant(Fault::no_memory_in_backward, 2, 5);
  EXPECT_EQ(run("a", {.max_epochs = 2}, on_pool()).skipped_batches, 0);
  EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 2}));
  EXPECT_THAT(logged("a", "out_of_memory", "update"), ElementsAre(1, 5));
  EXPECT_THAT(logged("a", "out_of_memory", "rank"), ElementsAre(1, 2));
}

class LocalWeightsStrategy : public OnPool {};
RUN_ON(stand_in, StandIn, LocalWeightsStrategy, 3);
RUN_ON(gpu, Gpu, LocalWeightsStrategy, 3);

TEST_P(LocalWeightsStrategy, AreComparedAtEachCheckpoint) {
  Coordinator replicas = start(on_pool());
  replicas.step({Samples{}, Samples{}, Samples{.fault = Fault::writes_to_weights}});
  EXPECT_THAT([&] { replicas.save_checkpoint(); }, fails_with<Error>("replica 2 (GPU", "differ"));
}

class Limits : public Recovery {};
RUN_ON(cpu, Cpu, Limits, 2);

TEST_P(Limits, EndACrashLoopAndSaveTheLatestSnapshot) {
  plant(Fault::crashes, 2, 4, 100);
  EXPECT_THAT(
      [&] { run("a", {.max_epochs = 3, .snapshot_interval = 0s, .max_restarts = 2}, on_pool()); },
      fails_with<Error>("SIGKILL", "giving up at update 5, after 2 restarts"));
  EXPECT_EQ(logged("a", "recovery", "rank").size(), 2);
  EXPECT_THAT(logged("a", "checkpoint", "update"), ElementsAre(3, 4));
}

/// The first loss is in the snapshot between updates 1 and 2, which the second try does take.
TEST_P(Limits, CountRestartsUntilASnapshotIsPastTheUpdateThatFailed) {
  Script script;
  script.after[1] = [this] { signal(0, SIGKILL); };
  plant(Fault::crashes, 1, 4);
  const TrainerOptions options{
      .max_epochs = 1, .snapshot_interval = 0s, .max_restarts = 1, .callbacks = {&script}};
  EXPECT_THAT([&] { run("a", options, on_pool()); }, fails_with<Error>("giving up at update 2"));
  EXPECT_THAT(logged("a", "recovery", "from_update"), ElementsAre(0));
  EXPECT_THAT(logged("a", "checkpoint", "update"), ElementsAre(1));
}

TEST_P(Limits, HoldForALossWhileResuming) {
  run("a", {.max_updates = 4}, on_pool());
  struct : Callback {
    void on_resume(const ResumeReport& /*report*/) override { kill(); }
    std::function<void()> kill;
  } at_once;
  at_once.kill = [this] { signal(0, SIGKILL); };
  run("a", {.max_updates = 5, .callbacks = {&at_once}}, on_pool());
  EXPECT_TRUE(weights_ == undisturbed({.max_updates = 5}));
  EXPECT_THAT(logged("a", "recovery", "update"), ElementsAre(5));
}

TEST_P(Limits, RewindPatienceWithTheSnapshot) {
  struct : Callback {
    void on_validation(const ValidationReport& report) override {
      if (report.update == 6 && kill) std::exchange(kill, nullptr)();
    }
    std::function<void()> kill;
  } once;
  once.kill = [this] { signal(0, SIGKILL); };
  EXPECT_EQ(
      run("a", {.patience = 2, .callbacks = {&once}}, on_pool({.optimizer = Sgd{.lr = 0}})).updates,
      9);
  EXPECT_THAT(logged("a", "validation", "update"), ElementsAre(3, 6, 6, 9));
}

TEST_P(Limits, DoNotTripOnAValidationThatIsSlowButAlive) {
  for (std::int64_t i = 0; i < 7; ++i)
    validation_.replaced[{1, i}] = Samples{.fault = Fault::dawdles};
  run("a", {.max_updates = 1, .max_restarts = 0}, {.replicas = 1, .timeout = 1s});
  EXPECT_THAT(logged("a", "validation", "batches"), ElementsAre(7));
}

TEST_P(Limits, StopWithAdviceWhenABatchRunsOutOfMemoryTwice) {
  plant(Fault::no_memory_in_backward, 2, 5, 2);
  EXPECT_THAT(
      [&] { run("a", {.max_epochs = 2}, on_pool()); },
      fails_with<Error>("update 5 failed twice", "replica 1", "out of memory", "--max-tokens"));
  run("a", {.max_epochs = 2}, on_pool());
  EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 2}));
}

TEST_P(Limits, SkipABatchThatRunsOutOfMemoryWithItsTokens) {
  plant(Fault::no_memory_in_backward, 1, 2, 100);
  plant(Fault::no_memory_in_forward, 1, 6, 100);
  const TrainerOptions options{.max_updates = 3, .on_out_of_memory = OnOutOfMemory::skip};
  EXPECT_EQ(run("a", options, on_pool()).skipped_batches, 2);
  EXPECT_THAT(logged("a", "update", "tokens"), ElementsAre(1 + 2, 1 + 2 + 3, 0));

  Coordinator by_hand = start({.replicas = 1});
  for (const auto& [update, first, end] : {std::tuple(1, 0, 2), {2, 3, 6}}) {
    const std::vector<Batch> all = batches(1, 7);
    by_hand.step({all.begin() + first, all.begin() + end});
    by_hand.update({.lr_scale = schedule::inverse_sqrt(4)(update)});
  }
  EXPECT_TRUE(weights_ == by_hand.model_state());
  EXPECT_EQ(run("a", {.max_updates = 4}, on_pool()).skipped_batches, 2);
}

TEST_P(Limits, SkipOnlyABatchThatFailsTwiceAndCountItOnceThroughARecovery) {
  data_.largest = Samples{.fault = Fault::no_memory_in_backward};  // No reason to stop here.
  plant(Fault::no_memory_in_forward, 1, 0);
  plant(Fault::no_memory_in_forward, 1, 2, 100);
  plant(Fault::crashes, 1, 4);
  const TrainerOptions options{.max_updates = 2, .on_out_of_memory = OnOutOfMemory::skip};
  EXPECT_EQ(run("a", options, on_pool()).skipped_batches, 1);
  EXPECT_THAT(logged("a", "update", "update"), ElementsAre(1, 1, 2));
  EXPECT_THAT(logged("a", "update", "batches"), ElementsAre(2, 2, 3));
}

TEST_P(Limits, AreTriedOnTheLargestBatchFirstWhichChangesNoBits) {
  data_.largest = Samples{.fault = Fault::no_memory_in_backward};
  EXPECT_THAT([&] { run("a", {.max_epochs = 1}, on_pool()); },
              fails_with<Error>("the largest batch does not fit", "--max-tokens"));
  EXPECT_THAT(logged("a", "update", "update"), ElementsAre());
  data_.largest = Samples{.first = 5, .count = 9, .use_rare = true};
  run("a", {.max_epochs = 1}, on_pool());
  EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 1}));
}

class Pools : public Recovery {};
RUN_ON(cpu, Cpu, Pools, 3);
RUN_ON(stand_in, StandIn, Pools, 3);

TEST_P(Pools, ResizeBetweenUpdatesToTheSameBits) {
  Script script;
  script.after[2] = [this] { replicas_->resize(1); };
  script.after[3] = [this] { replicas_->resize(3); };
  script.after[4] = [this] { EXPECT_THROW(replicas_->resize(0), UsageError); };
  run("a", {.max_epochs = 2, .callbacks = {&script}}, on_pool());
  EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 2}));
  EXPECT_THAT(logged("a", "replica_started", "rank"), ElementsAre(0, 1, 2, 0, 0, 1, 2));
}

TEST_P(Pools, SurviveKillsAtRandomMoments) {
  struct Killer : Callback {
    void on_replicas_started(const std::vector<ReplicaInfo>& replicas) override {
      if (++starts > 15) return;
      const int pid = replicas[random() % replicas.size()].pid;
      shot = std::async(std::launch::async, [pid, delay = random() % 30'000] {
        std::this_thread::sleep_for(std::chrono::microseconds(delay));
        ::kill(pid, SIGKILL);
      });
    }
    bool wants_to_stop() override { return starts > 15; }
    std::mt19937 random{1};
    int starts = 0;
    std::future<void> shot;
  } killer;
  const TrainingResult result =
      run("a", {.snapshot_interval = 0s, .max_restarts = 15, .callbacks = {&killer}}, on_pool());
  EXPECT_EQ(logged("a", "recovery", "rank").size(), 15);
  run("a", {.max_updates = result.updates + 1}, on_pool());
  EXPECT_TRUE(weights_ == undisturbed({.max_updates = result.updates + 1}));
}

TEST_P(Pools, StartTenAtOnce) {
  const auto train = [] {
    Coordinator replicas = start(on_pool());
    replicas.step(batches(0, 5));
    replicas.update();
    return replicas.model_state();
  };
  std::vector<std::future<TensorMap>> jobs(10);
  for (auto& job : jobs) job = std::async(std::launch::async, train);
  const TensorMap expected = train();
  for (auto& job : jobs) EXPECT_TRUE(job.get() == expected);
}

}  // namespace
}  // namespace lockstep::test

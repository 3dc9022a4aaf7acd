#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class Training : public testing::Test, protected Runs {};

TEST_F(Training, DoesWhatALoopOverTheCoordinatorDoes) {
  EXPECT_EQ(run("a", {.max_epochs = 2}).reason, StopReason::max_epochs);
  Coordinator replicas = start({.replicas = 1});
  std::int64_t update = 0;
  for (const int epoch : {1, 2}) {
    const std::vector<Batch> all = batches(epoch, 7);
    for (const int first : {0, 3, 6}) {
      replicas.step({all.begin() + first, all.begin() + std::min(first + 3, 7)});
      replicas.update({.lr_scale = schedule::inverse_sqrt(4)(++update)});
    }
  }
  EXPECT_TRUE(weights_ == replicas.model_state());
}

TEST_F(Training, ResumesFromAnyUpdateToTheSameBits) {
  run("whole", {.max_epochs = 2}, {.replicas = 1});
  const TensorMap expected = weights_;
  for (int stop = 1; stop < 6; ++stop) {
    const std::string name = std::to_string(stop);
    StopAfter callback(stop);
    EXPECT_EQ(run(name, {.max_epochs = 2, .callbacks = {&callback}}, {.replicas = 2}).updates,
              stop);
    EXPECT_EQ(run(name, {.max_epochs = 2}, {.replicas = 5}).updates, 6);
    EXPECT_TRUE(weights_ == expected) << stop;
    EXPECT_EQ(logged(name, "update", "loss"), logged("whole", "update", "loss"));
    EXPECT_EQ(logged(name, "validation", "loss"), logged("whole", "validation", "loss"));
  }
}

TEST_F(Training, ValidatesSavesAndLogsOnTime) {
  run("a",
      {.max_updates = 7, .valid_interval_updates = 5, .save_interval_updates = 2, .keep_last = 2},
      {.replicas = 2});
  EXPECT_THAT(logged("a", "replica_started", "rank"), ElementsAre(0, 1));
  EXPECT_THAT(logged("a", "update", "epoch"), ElementsAre(1, 1, 1, 2, 2, 2, 3));
  EXPECT_THAT(logged("a", "update", "batches"), ElementsAre(3, 3, 1, 3, 3, 1, 3));
  EXPECT_DOUBLE_EQ(logged("a", "update", "lr").front(), 1e-3 / 4);
  EXPECT_THAT(logged("a", "validation", "update"), ElementsAre(3, 5, 6, 7));
  EXPECT_THAT(logged("a", "checkpoint", "update"), ElementsAre(2, 3, 4, 6, 7));
  const std::set<fs::path> kept(fs::directory_iterator(folder_ / "a/checkpoints"), {});
  EXPECT_THAT(kept, ElementsAre(folder_ / "a/checkpoints/update-00000006",
                                folder_ / "a/checkpoints/update-00000007"));
}

/// Both bounds hold on a machine of any speed.
TEST_F(Training, TimesAnUpdateWithoutTheValidationBeforeIt) {
  using Clock = std::chrono::steady_clock;
  struct : Callback {
    void on_validation(const ValidationReport& /*report*/) override { since = Clock::now(); }
    void on_update(const UpdateReport& report) override {
      EXPECT_LE(report.seconds, std::chrono::duration<double>(Clock::now() - since).count());
    }
    Clock::time_point since = Clock::now();
  } stopwatch;
  data_.replaced[{1, 3}] = Samples{.fault = Fault::dawdles};
  run("a", {.max_updates = 2, .valid_interval_updates = 1, .callbacks = {&stopwatch}});
  EXPECT_GE(logged("a", "update", "seconds").at(1), 0.3);
}

TEST_F(Training, TellsHowFarItIsTowardTheNearerLimit) {
  struct : Callback {
    void on_update(const UpdateReport& report) override { seen.push_back(report.fraction_done); }
    std::vector<double> seen;
  } fractions;
  run("a", {.max_updates = 5, .max_epochs = 2, .callbacks = {&fractions}});
  EXPECT_THAT(fractions.seen, ElementsAre(3 / 14.0, 6 / 14.0, 3 / 5.0, 4 / 5.0, 1));
}

TEST_F(Training, RunsOutOfPatienceAtTheSameUpdateAcrossARestart) {
  const CoordinatorOptions stuck{.optimizer = Sgd{.lr = 0}};
  const TrainingResult whole = run("whole", {.patience = 2}, stuck);
  EXPECT_EQ(whole.reason, StopReason::patience);
  EXPECT_EQ(whole.updates, 9);
  run("broken", {.max_updates = 7, .patience = 2}, stuck);
  EXPECT_EQ(run("broken", {.patience = 2}, stuck).updates, 9);
}

TEST_F(Training, DoesNothingMoreOnceItHasEnded) {
  run("a", {.max_updates = 2});
  const TensorMap expected = weights_;
  run("a", {.max_updates = 2});
  EXPECT_TRUE(weights_ == expected);
  EXPECT_THAT(logged("a", "checkpoint", "update"), ElementsAre(2));
}

TEST_F(Training, PassesOverWhatACrashLeftHalfWritten) {
  // No save takes this name, so it goes only if the trainer tidies up.
  const fs::path partial = folder_ / "a/checkpoints/update-00000009.partial";
  fs::create_directories(partial);
  run("a", {.max_updates = 2});
  EXPECT_FALSE(fs::exists(partial));

  fs::create_directory(partial);
  EXPECT_THAT(Trainer::checkpoints_in(folder_ / "a"), ElementsAre(checkpoint("a", 2)));
  std::ofstream(folder_ / "a/metrics.jsonl", std::ios::app) << R"({"event":"upd)";
  run("a", {.max_updates = 3});
  EXPECT_THAT(logged("a", "resume", "update"), ElementsAre(2));
  EXPECT_FALSE(fs::exists(partial));
}

TEST_F(Training, RefusesToResumeAnotherExperiment) {
  run("a", {.max_updates = 1});
  EXPECT_THAT([&] { run("a", {.max_updates = 2}, {.seed = 2}); },
              fails_with<UsageError>("seed was '1' and is now '2'"));
  EXPECT_THAT([&] { run("a", {.max_updates = 2}, {.optimizer = Adam{.lr = 0.5}}); },
              fails_with<UsageError>("optimizer.lr was '0.001' and is now '0.5'"));
  EXPECT_THAT([&] { run("a", {.max_updates = 2, .settings = {{"data", "new"}}}); },
              fails_with<UsageError>("data was 'not set'"));
}

TEST_F(Training, SaysWhenItResumesOnAnotherPlatform) {
  struct : Callback {
    void on_resume(const ResumeReport& report) override {
      changes.push_back(report.platform_change);
    }
    std::vector<std::string> changes;
  } seen;
  run("a", {.max_updates = 1}, {.replicas = 1});
  run("a", {.max_updates = 2, .callbacks = {&seen}}, {.replicas = 3});
  run("a", {.max_updates = 3, .callbacks = {&seen}}, {.threads = 2});
  EXPECT_THAT(seen.changes, ElementsAre("", "threads was '1' and is now '2'"));
}

TEST_F(Training, SaysWhenALibrarysVariableHasChangedUnlessTheCheckpointCannotTell) {
  int updates = 0;
  const auto change = [&] {
    run("a", {.max_updates = ++updates}, {.replicas = 1});
    return logged<std::string>("a", "resume", "platform_change").back();
  };
  run("a", {.max_updates = ++updates}, {.replicas = 1});
  for (const char* name : {"ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "ONEDNN_CPU_ISA_HINTS",
                           "MKL_CBWR", "ONEDNN_DEFAULT_FPMATH_MODE", "ATEN_CPU_CAPABILITY",
                           "MKL_ENABLE_INSTRUCTIONS", "NVIDIA_TF32_OVERRIDE"}) {
    const ScopedVariable set(name, "x\xff");
    EXPECT_THAT(change(), testing::HasSubstr(name + std::string("=x?")));
  }
  EXPECT_THAT(change(), testing::HasSubstr("NVIDIA_TF32_OVERRIDE"));
  EXPECT_EQ(change(), "");

  Checkpoint older = read_checkpoint(checkpoint("a", updates));
  older.sections["platform"].erase("environment");
  write_checkpoint(checkpoint("a", updates), older);
  const ScopedVariable set("MKL_CBWR", "AVX2");
  EXPECT_EQ(change(), "");
}

TEST_F(Training, RunsOnceAndKeepsOtherRunsOut) {
  Coordinator replicas = start({.replicas = 1});
  Trainer first(replicas, data_, {.directory = folder_ / "a", .max_updates = 1});
  EXPECT_THAT([&] { run("a", {.max_updates = 1}); },
              fails_with<UsageError>("another run is using"));
  first.run();
  EXPECT_THAT([&] { first.run(); }, fails_with<UsageError>("runs once"));
}

TEST_F(Training, StopsAtAGradientThatIsNotFiniteAndKeepsTheLastCheckpoint) {
  data_.replaced[{2, 4}] = Samples{.largest_loss_scale = 0};
  EXPECT_THAT([&] { run("a", {.max_epochs = 3}); }, fails_with<Error>("update 5 is not finite"));
  EXPECT_EQ(read_checkpoint(folder_ / "a/checkpoints/update-00000003").updates.applied, 3);
}

TEST_F(Training, SavesNoWeightsThatAreNotFinite) {
  EXPECT_THAT([&] { run("a", {.max_updates = 1}, {.optimizer = Sgd{.lr = 1e40}}); },
              fails_with<Error>("is not finite after update 1"));
  EXPECT_TRUE(Trainer::checkpoints_in(folder_ / "a").empty());
}

TEST_F(Training, ReportsACheckpointThatCannotBeWritten) {
  write_file(folder_ / "a/checkpoints", {});
  EXPECT_THAT([&] { run("a", {.max_updates = 1}); }, fails_with<Error>("a/checkpoints"));
}

TEST_F(Training, GoesOnPastAnOverflowAndResumesWithItsLossScale) {
  data_.replaced[{1, 4}] = Samples{.largest_loss_scale = 64};
  const CoordinatorOptions fp16{.precision = Precision::fp16, .loss_scaling = {128, 3}};
  run("unbroken", {.max_updates = 7}, fp16);
  const TensorMap expected = weights_;
  EXPECT_THAT(logged("unbroken", "overflow", "update"), ElementsAre(2));
  // The schedule stands still for the skipped update.
  EXPECT_EQ(logged("unbroken", "update", "lr").at(2), logged("unbroken", "update", "lr").at(1));

  for (const int last : {3, 7}) run("stopped", {.max_updates = last}, fp16);
  EXPECT_TRUE(weights_ == expected);
  EXPECT_EQ(read_checkpoint(folder_ / "stopped/checkpoints/update-00000007").loss_scale,
            (LossScale{128, 2}));
  EXPECT_THAT([&] { run("stopped", {.max_updates = 8}); },
              fails_with<UsageError>("precision was 'fp16' and is now 'fp32'"));
}

TEST_F(Training, StopsAtAnOverflowThatNoLossScaleCures) {
  data_.replaced[{1, 4}] = Samples{.largest_loss_scale = 0};
  const CoordinatorOptions fp16{.precision = Precision::fp16, .loss_scaling = {.minimum = 100}};
  EXPECT_THAT([&] { run("a", {.max_epochs = 1}, fp16); },
              fails_with<Error>("update 2", "loss scale of 128"));
}

}  // namespace
}  // namespace lockstep::test

// Runs that would train the wrong thing, or nothing, and their harmless neighbours.

#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

class WrongRun : public testing::Test, protected Runs {
 protected:
  /// Takes the run one update further.
  void go_on(const ModelChoice& model) {
    Coordinator replicas(model, {.devices = "cpu", .replicas = 1});
    Trainer(replicas, data_, {.directory = folder_ / "a", .max_updates = updates_ + 1}).run();
    ++updates_;
  }

  std::string refusal_of(const ModelChoice& model) {
    try {
      go_on(model);
    } catch (const UsageError& error) {
      return error.what();
    }
    return "it resumed";
  }

  int updates_ = 0;
};

TEST_F(WrongRun, ResumesOnlyTheSameModel) {
  go_on({"regression", "a"});
  EXPECT_THAT(refusal_of({"regression", "b"}),
              testing::HasSubstr("model.config was 'a' and is now 'b';"));
  EXPECT_THAT(refusal_of({"other", "c"}),
              testing::HasSubstr("model.name was 'regression' and is now 'other'"));
  go_on({"regression", "a"});
  EXPECT_THAT(logged("a", "resume", "update"), testing::ElementsAre(1));
}

TEST_F(WrongRun, ShowsOnlyWhereALongConfigDiffers) {
  std::string padding;
  for (int i = 0; i < 5000; ++i) padding += "語";
  go_on({"regression", padding + "\nheads: 4\n" + padding});
  const std::string refusal = refusal_of({"regression", padding + "\nheads: 8\n" + padding});
  EXPECT_THAT(refusal, testing::HasSubstr(R"(語\x0aheads: 4\x0a語)"));
  EXPECT_THAT(refusal, testing::HasSubstr(R"(語\x0aheads: 8\x0a語)"));
  EXPECT_THAT(refusal, testing::HasSubstr("語...' and is now '...語"));
  EXPECT_LT(refusal.size(), 600);
}

TEST_F(WrongRun, TellsHugeOrBinaryConfigsApart) {
  for (const std::string& config : {std::string(17 << 20, 'x'), std::string("\xff\0\xfe", 3)}) {
    std::filesystem::remove_all(folder_ / "a");
    updates_ = 0;
    go_on({"regression", config});
    EXPECT_THAT(refusal_of({"regression", config + "y"}),
                testing::ContainsRegex("model.config was 'xxh3:.{16}' and is now 'xxh3:.{16}';"));
    go_on({"regression", config});
  }
}

TEST_F(WrongRun, GoesByTheIdentityIfThereIsOne) {
  go_on({"regression", "/here"});
  go_on({"regression", "/there", {{"heads", "4"}}});
  go_on({"regression", "/elsewhere", {{"heads", "4"}}});
  EXPECT_THAT(refusal_of({"regression", "/elsewhere", {{"heads", "8"}}}),
              testing::HasSubstr(": model.identity.heads was '4' and is now '8';"));
}

TEST_F(WrongRun, ResumesACheckpointWithoutTheRecordAndKeepsOneFromThereOn) {
  go_on({"regression", "a"});
  Checkpoint released = read_checkpoint(checkpoint("a", 1));
  ASSERT_EQ(released.sections.erase("model"), 1);
  write_checkpoint(checkpoint("a", 1), released);
  go_on({"regression", "b"});
  EXPECT_THAT(refusal_of({"regression", "a"}), testing::HasSubstr("was 'b' and is now 'a'"));
}

TEST_F(WrongRun, StopsAtALossWithoutASampleSize) {
  for (const int index : {0, 1, 2})
    data_.replaced[{1, index}] = Samples{.fault = Fault::counts_no_samples};
  EXPECT_THAT([&] { run("a", {.max_updates = 5}); },
              fails_with<UsageError>("update 1 has a loss of 7.5 but a sample_size of 0"));
}

TEST_F(WrongRun, StopsIfNoUpdateHasSamples) {
  for (int index = 0; index < data_.length; ++index)
    data_.replaced[{1, index}] = Samples{.count = 0};
  EXPECT_THAT([&] { run("a", {.max_updates = 2}); },
              fails_with<UsageError>("nothing was trained up to update 2", "sample_size"));
  EXPECT_THAT([&] { run("b", {}); },
              fails_with<UsageError>("nothing was trained up to update 3", "sample_size"));
}

TEST_F(WrongRun, PassesOverBatchesAndUpdatesThatHappenToHaveNoSamples) {
  for (const int index : {0, 1, 2, 4, 6}) data_.replaced[{1, index}] = Samples{.count = 0};
  EXPECT_EQ(run("a", {.max_epochs = 1}).updates, 3);
  EXPECT_EQ(read_checkpoint(checkpoint("a", 3)).updates.applied, 1);
}

TEST_F(WrongRun, StopsAtAnUpdateWithoutAGradient) {
  data_.replaced[{1, 6}] = Samples{.fault = Fault::uses_no_parameter};
  EXPECT_THAT([&] { run("a", {.max_epochs = 1}); },
              fails_with<Error>("no parameter got a gradient"));
}

TEST_F(WrongRun, LeavesOutAGradientThatWasPendingBeforeIt) {
  const auto weights_after = [&](const char* name, int stray_batches) {
    Coordinator replicas = start({.replicas = 1});
    replicas.step(batches(9, stray_batches));
    Trainer(replicas, data_, {.directory = folder_ / name, .max_updates = 1}).run();
    return replicas.model_state();
  };
  EXPECT_TRUE(weights_after("a", 2) == weights_after("b", 0));
}

}  // namespace
}  // namespace lockstep::test

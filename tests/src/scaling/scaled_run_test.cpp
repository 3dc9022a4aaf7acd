// A trainer at another batch size than the recipe's, given or chosen.

#include <csignal>

#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Pointwise;

class Scaled : public testing::Test, protected Runs {
 protected:
  Scaled() {
    config_ = "quadratic";
    data_.length = 12;
    validation_.length = 1;
    batches_per_update_ = 4;
  }

  static CoordinatorOptions measuring(int replicas, const Optimizer& optimizer = Adam{}) {
    return {.optimizer = optimizer, .measure_noise = true, .replicas = replicas};
  }

  std::vector<double> of_updates(const std::string& name, const std::string& field) {
    return logged(name, "update", field);
  }

  [[nodiscard]] std::filesystem::path journal(const std::string& name) const {
    return folder_ / name / "batch-sizes.jsonl";
  }
};

TEST_F(Scaled, EachRuleMultipliesTheScheduleAtTheProgress) {
  constexpr double warmup = 8;
  schedule_ = schedule::inverse_sqrt(8);
  const LrScaling own{
      "own", [](const ScaledUpdate& at) { return static_cast<double>(4 * at.updates + 1); }};
  using Formula = std::function<double(double gain, double update, double ramp)>;
  const std::vector<std::pair<LrScaling, Formula>> rules{
      {{}, [](double gain, double, double) { return std::sqrt(gain); }},
      {lr_scaling::adascale(), [](double gain, double, double) { return gain; }},
      {lr_scaling::linear(), [](double, double, double) { return 4; }},
      {lr_scaling::sqrt(), [](double, double, double) { return 2; }},
      {lr_scaling::none(), [](double, double, double) { return 1; }},
      {lr_scaling::legw(8), [](double, double n, double ramp) { return 2 * (n / warmup) / ramp; }},
      {own, [](double, double update, double) { return 4 * update - 3; }}};

  for (const auto& [rule, formula] : rules) {
    const std::string name = "by " + rule.name;
    run(name, {.scaling = {1, rule}, .max_updates = 6, .save_interval_epochs = 0}, measuring(1));
    std::vector<double> expected;
    double progress = 0;
    for (const double gain : of_updates(name, "gain")) {
      EXPECT_TRUE(expected.empty() ? gain == 1 : gain > 1 && gain < 4) << gain;
      const double step = std::floor(progress) + 1;
      const double ramp = std::min(1.0, step / warmup);
      const double scheduled = 1e-3 * std::min(ramp, std::sqrt(warmup / step));
      expected.push_back(scheduled * formula(gain, static_cast<double>(expected.size() + 1), ramp));
      progress += gain;
    }
    EXPECT_THAT(of_updates(name, "lr"), Pointwise(DoubleNear(1e-12), expected)) << name;
    EXPECT_EQ(of_updates(name, "progress").back(), progress);
  }
}

TEST_F(Scaled, AShortUpdateHasItsOwnScaleAndAScheduleCountsTheRecipesBatches) {
  data_.length = 7;
  schedule_ = {[](std::int64_t batch) { return static_cast<double>(batch); }, Per::batch};
  run("a", {.scaling = {2, lr_scaling::linear()}, .max_updates = 4}, measuring(1));
  std::vector<double> expected;
  double progress = 0;
  for (const double batches : {4, 3, 4, 3}) {
    expected.push_back(1e-3 * (std::floor(2 * progress) + 1) * batches / 2);
    progress = of_updates("a", "progress").at(expected.size() - 1);
  }
  EXPECT_THAT(of_updates("a", "lr"), Pointwise(DoubleNear(1e-12), expected));
}

TEST_F(Scaled, ARunEndsWhereTheRecipesEpochsWould) {
  schedule_ = Schedule{[](std::int64_t epoch) { return 1.0 / static_cast<double>(epoch); }}.stepped(
      Per::epoch);
  const TrainingResult result =
      run("a", {.scaling = {1, lr_scaling::none()}, .max_epochs = 2}, measuring(2));
  EXPECT_EQ(result.reason, StopReason::max_epochs);
  EXPECT_GT(of_updates("a", "epoch").back(), 2);
  const std::vector<double> progress = of_updates("a", "progress");
  EXPECT_GE(progress.back(), 24);
  EXPECT_LT(progress.at(progress.size() - 2), 24);
  for (std::size_t i = 1; i < progress.size(); ++i) {
    EXPECT_EQ(of_updates("a", "lr")[i], progress[i - 1] < 12 ? 1e-3 : 1e-3 / 2);
  }
}

TEST_F(Scaled, AtTheRecipesOwnSizeNothingChanges) {
  data_.length = 9;
  run("plain", {.max_epochs = 2}, {.replicas = 1});
  const TensorMap plain = weights_;
  run("measured", {.scaling = {.rule = lr_scaling::legw(4)}, .max_epochs = 2}, measuring(2));
  EXPECT_TRUE(weights_ == plain);
  EXPECT_THAT(of_updates("measured", "progress"), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(of_updates("measured", "noise_scale"), Each(testing::Gt(0)));
}

TEST_F(Scaled, ARunKeepsItsBitsOnAnyReplicasThroughAStopAndAKill) {
  run("whole", {.scaling = {1}, .max_epochs = 5}, measuring(1));
  const TensorMap whole = weights_;
  ASSERT_GT(of_updates("whole", "gain").size(), 17);

  run("broken", {.scaling = {1}, .max_updates = 7}, measuring(3));
  Script script;
  script.after[17] = [this] { ::kill(replicas_->replicas()[1].pid, SIGKILL); };
  run("broken", {.scaling = {1}, .max_epochs = 5, .callbacks = {&script}}, measuring(2));
  EXPECT_EQ(logged("broken", "recovery", "rank").size(), 1);
  EXPECT_TRUE(weights_ == whole);
  EXPECT_EQ(of_updates("broken", "noise_scale").back(), of_updates("whole", "noise_scale").back());
}

TEST_F(Scaled, ARunThatResumesForItsLastUpdateMakesIt) {
  run("plain", {.max_epochs = 1}, {.replicas = 1});
  const TensorMap plain = weights_;
  run("a", {.max_updates = 2}, measuring(1));
  run("a", {.max_epochs = 1}, measuring(1));
  EXPECT_TRUE(weights_ == plain);
}

TEST_F(Scaled, NeitherAnOverflowNorARetryCountsAsProgress) {
  config_ = "dropout";
  batches_per_update_ = 5;
  data_.replaced[{1, 0}] = Samples{.largest_loss_scale = 64};
  data_.replaced[{1, 6}] = Samples{.fault = Fault::no_memory_in_backward, .fuse = folder_ / "fuse"};
  CoordinatorOptions pool = measuring(2);
  pool.precision = Precision::fp16;
  run("a", {.scaling = {1}, .max_updates = 2}, pool);
  EXPECT_EQ(logged("a", "out_of_memory", "update").size(), 1);
  EXPECT_THAT(of_updates("a", "progress"), ElementsAre(0, 1));

  run("b", {.scaling = {1}, .max_updates = 2}, pool);
  EXPECT_EQ(fingerprint(read_checkpoint(checkpoint("a", 2))),
            fingerprint(read_checkpoint(checkpoint("b", 2))));
  EXPECT_EQ(read_checkpoint(checkpoint("a", 2)).sections["scaling"],
            read_checkpoint(checkpoint("b", 2)).sections["scaling"]);
}

/// Replicas without a batch are free to use, however the timings fall.
TEST_F(Scaled, AnAdaptiveRunChoosesAgainAfterAResizeAndItsJournalRepeatsIt) {
  batches_per_update_ = 1;
  data_.length = 60;
  const BatchScaling adaptive{.max_batches = 4, .choice_interval = 100};
  Script script;
  script.after[13] = [this] { replicas_->resize(4); };
  script.after[28] = [this] { ::kill(replicas_->replicas()[0].pid, SIGKILL); };
  const TrainerOptions options{.scaling = adaptive,
                               .max_updates = 30,
                               .snapshot_interval = std::chrono::hours(1),
                               .callbacks = {&script}};
  run("chosen", options, measuring(1, Sgd{}));
  const TensorMap chosen = weights_;
  EXPECT_THAT(logged("chosen", "batch_size", "update"), ElementsAre(12, 25, 30));
  EXPECT_THAT(logged("chosen", "batch_size", "batches"), ElementsAre(1, 4, 4));

  // The recovery has gone back to the start, and made each lost update as it was.
  const std::vector<double> norms = of_updates("chosen", "grad_norm");
  ASSERT_EQ(norms.size(), 28 + 30);
  EXPECT_TRUE(std::equal(norms.begin(), norms.begin() + 28, norms.begin() + 28));
  EXPECT_EQ(of_updates("chosen", "batch_count").back(), 4);

  const BatchScaling replay{.replay = journal("chosen")};
  run("again", {.scaling = replay, .max_updates = 26}, measuring(3, Sgd{}));
  run("again", {.scaling = replay, .max_updates = 30}, measuring(2, Sgd{}));
  EXPECT_TRUE(weights_ == chosen);
}

TEST_F(Scaled, AResumedRunTakesItsChoicesFromTheJournalAndTheCheckpoint) {
  const std::filesystem::path given = folder_ / "given.jsonl";
  write_file(given, bytes_of("\xef\xbb\xbf{\"update\": 1, \"batches\": 4}\r\n\r\n"
                             "{\"batches\": 5, \"update\": 3}"));
  run("a", {.scaling = {.replay = given}, .max_updates = 1}, measuring(1));

  std::ofstream(journal("a"), std::ios::app) << "{\"update\":2,\"batches\":3}\n{\"update\":4,\"ba";
  run("a", {.scaling = {.max_batches = 8}, .max_updates = 2}, measuring(1));
  std::filesystem::remove(journal("a"));
  run("a", {.scaling = {.max_batches = 8}, .max_updates = 3}, measuring(1));
  EXPECT_THAT(of_updates("a", "batch_count"), ElementsAre(4, 3, 5));

  run("b", {.scaling = {.replay = journal("a")}, .max_updates = 3}, measuring(1));
  EXPECT_THAT(of_updates("b", "batch_count"), ElementsAre(4, 3, 5));
  EXPECT_THAT([&] { run("a", {.scaling = {.replay = given}, .max_updates = 4}, measuring(1)); },
              fails_with<UsageError>("it has 4 batches in update 2, where this run took 3"));
}

TEST_F(Scaled, AJournalThatAUserWroteIsNeverReplaced) {
  const std::string mine = R"({"update": 1, "batches": 5, "why": "a hunch"})";
  write_file(journal("a"), bytes_of(mine));
  EXPECT_THAT([&] { run("a", {.scaling = {.max_batches = 8}, .max_updates = 1}, measuring(1)); },
              fails_with<UsageError>("batch-sizes.jsonl is no journal", "move it away"));
  for (const int updates : {1, 2}) {
    run("a", {.scaling = {.replay = journal("a")}, .max_updates = updates}, measuring(1));
  }
  EXPECT_THAT(of_updates("a", "batch_count"), ElementsAre(5, 5));
  EXPECT_EQ(text_of(read_file(journal("a"))), mine);
}

TEST_F(Scaled, WhatMakesNoSenseIsRefused) {
  const auto refuses = [this](const BatchScaling& scaling, const char* reason,
                              const CoordinatorOptions& pool = measuring(1)) {
    EXPECT_THAT([&] { run("a", {.scaling = scaling, .max_updates = 2}, pool); },
                fails_with<UsageError>(reason));
  };
  refuses({1}, "needs a coordinator with measure_noise", {.replicas = 1});
  refuses({5}, "from 1 to the 4 of an update");
  refuses({.max_batches = 3}, "from the 4 that the run starts with");
  refuses({1, {"odd", [](const ScaledUpdate&) { return NAN; }}}, "the rule 'odd'");
  refuses({}, "each batch's own gradient", {.sync = LocalSgd{}, .measure_noise = true});
  refuses({}, "each batch's own gradient", {.reduction = Reduction::fast, .measure_noise = true});
  for (const char* line :
       {"8", R"({"update": 2, "batches": 0})", R"({"update": 2, "batches": 1e99})"}) {
    write_file(folder_ / "bad", bytes_of(std::string("{\"update\": 1, \"batches\": 4}\n") + line));
    refuses({.replay = folder_ / "bad"}, "line 2 of");
  }
  refuses({.replay = "/dev/zero"}, "over 60000000 bytes");
  write_file(folder_ / "bad", {});
  refuses({.replay = folder_ / "bad"}, "no batch size for update 1");

  run("a", {.scaling = {2}, .max_updates = 1}, measuring(1));
  refuses({1}, "scaling.base_batches was '2' and is now '1'");
}

}  // namespace
}  // namespace lockstep::test

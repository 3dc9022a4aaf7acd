#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

class Validating : public testing::Test, protected Runs {
 protected:
  Validating() { config_ = "dropout lists"; }

  std::set<std::filesystem::path> kept(const std::string& name) {
    return {std::filesystem::directory_iterator(folder_ / name / "checkpoints"), {}};
  }
};

TEST_F(Validating, TakesItsPeriodsInEpochs) {
  run("a", {.max_epochs = 5, .valid_interval_epochs = 2, .save_interval_epochs = 3});
  EXPECT_THAT(logged("a", "validation", "update"), ElementsAre(6, 12, 15));
  EXPECT_THAT(logged("a", "checkpoint", "update"), ElementsAre(9, 15));
}

TEST_F(Validating, KeepsTheLastAndTheBestCheckpointsAcrossARestart) {
  Scores scores({{0, 7}, {1, 2}, {2, 9}, {3, 1}, {4, 8}, {5, NAN}, {6, 8}, {7, 3}});
  struct : Callback {
    void on_validation(const ValidationReport& report) override {
      if (report.best) updates.push_back(report.update);
    }
    std::vector<std::int64_t> updates;
  } records;
  TrainerOptions options{.monitor = {"samples", true},
                         .validate_first = true,
                         .valid_interval_updates = 1,
                         .keep_last = 1,
                         .keep_best = 2,
                         .callbacks = {&scores, &records}};
  options.max_updates = 3;
  EXPECT_THAT(run("a", options, scores.pool()).best_checkpoints,
              ElementsAre(checkpoint("a", 2), checkpoint("a", 0)));
  options.max_updates = 7;
  EXPECT_THAT(run("a", options, scores.pool()).best_checkpoints,
              ElementsAre(checkpoint("a", 2), checkpoint("a", 4)));
  EXPECT_THAT(kept("a"), ElementsAre(checkpoint("a", 2), checkpoint("a", 4), checkpoint("a", 7)));
  EXPECT_THAT(logged("a", "checkpoint", "update"), ElementsAre(0, 1, 2, 3, 4, 6, 7));
  EXPECT_THAT(records.updates, ElementsAre(0, 2));
  EXPECT_TRUE(read_checkpoint(checkpoint("a", 4)).model == undisturbed({.max_updates = 4}));
}

TEST_F(Validating, ComesFirstOnlyOnceInARunThatIsStoppedAtItsStart) {
  StopAfter at_once(0);
  at_once.stop = true;
  run("a", {.validate_first = true, .callbacks = {&at_once}});
  run("a", {.max_updates = 1, .validate_first = true});
  EXPECT_THAT(logged("a", "resume", "update"), ElementsAre(0));
  EXPECT_THAT(logged("a", "validation", "update"), ElementsAre(0, 1));
}

TEST_F(Validating, MonitorsAMetricThatACallbackAdds) {
  struct : Callback {
    void on_validation_metrics(std::int64_t update, Metrics& metrics) override {
      metrics["own"] = update == 6 ? 2 : 1;
    }
  } scorer;
  const TrainingResult result =
      run("a", {.patience = 1, .monitor = {"own", true}, .callbacks = {&scorer}});
  EXPECT_EQ(result.updates, 9);
  EXPECT_THAT(logged("a", "validation", "own"), ElementsAre(1, 2, 1));
}

TEST_F(Validating, RenewsPatienceOnlyForAGainAboveTheLeast) {
  Scores scores({{3, 10}, {6, 9.5}, {9, 8.9}, {12, 8.5}, {15, 8}});
  const TrainingResult result =
      run("a",
          {.patience = 2, .monitor = {.metric = "samples", .min_delta = 1}, .callbacks = {&scores}},
          scores.pool());
  EXPECT_EQ(result.reason, StopReason::patience);
  EXPECT_EQ(result.updates, 15);
}

TEST_F(Validating, NamesAMetricThatIsNotThere) {
  EXPECT_THAT([&] { run("a", {.max_updates = 1, .monitor = {"bleu"}}); },
              fails_with<UsageError>("'bleu'", "batches, visits"));
}

TEST_F(Validating, UsesTheAveragedWeightsWithoutDisturbingTraining) {
  run("a", {.max_epochs = 2, .validated_weights = Weights::averaged}, {.average_decay = 0.5});
  EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 2}));
  EXPECT_EQ(logged("a", "validation", "loss").back(),
            replicas_->evaluate(batches(1, 7), Weights::averaged).mean_loss());
}

class WarmStarting : public testing::Test, protected Runs {};

TEST_F(WarmStarting, TakesTheWeightsAndIfAskedTheOptimizersState) {
  run("source", {.max_updates = 2});
  const Checkpoint source = read_checkpoint(checkpoint("source", 2));
  for (const bool with_optimizer : {false, true}) {
    Coordinator by_hand = start({.replicas = 1});
    by_hand.set_model_state(source.model);
    if (with_optimizer) by_hand.set_optimizer_state(source.optimizer);
    by_hand.step(batches(1, 3));
    by_hand.update({.lr_scale = schedule_(1)});

    const std::string name = with_optimizer ? "with" : "without";
    run(name, {.max_updates = 1, .warm_start = WarmStart{checkpoint("source", 2), with_optimizer}});
    EXPECT_EQ(fingerprint(replicas_->save_checkpoint()), fingerprint(by_hand.save_checkpoint()));
  }
}

TEST_F(WarmStarting, IsForANewRunAlone) {
  const TrainerOptions options{.max_updates = 2, .warm_start = WarmStart{folder_ / "gone"}};
  EXPECT_THAT([&] { run("a", options); }, fails_with<UsageError>("gone"));
  run("a", {.max_updates = 1});
  run("a", options);
  EXPECT_TRUE(weights_ == undisturbed({.max_updates = 2}));
}

TEST_F(WarmStarting, NamesTheStateThatAnotherOptimizerLacks) {
  run("source", {.max_updates = 1}, {.optimizer = Sgd{}});
  EXPECT_THAT(
      [&] { run("a", {.max_updates = 1, .warm_start = WarmStart{checkpoint("source", 1), true}}); },
      fails_with<UsageError>("cannot start from", "exp_avg"));
}

}  // namespace
}  // namespace lockstep::test

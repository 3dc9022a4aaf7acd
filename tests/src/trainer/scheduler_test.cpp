#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

class Scheduling : public testing::Test, protected Runs {
 protected:
  /// Its factor is its step.
  static Schedule counting(Per unit) {
    return {[](std::int64_t step) { return static_cast<double>(step); }, unit};
  }

  /// The factors in a run that is stopped after update 4 and resumed.
  std::vector<double> steps_of(const std::string& name, TrainerOptions options,
                               const char* event = "update") {
    for (const int last : {4, 7}) {
      options.max_updates = last;
      run(name, options, pool_);
    }
    std::vector<double> steps = logged(name, event, "lr");
    for (double& rate : steps) rate *= 1 << 20;
    return steps;
  }

  CoordinatorOptions pool_{.optimizer = Sgd{.lr = 1.0 / (1 << 20)}, .replicas = 1};
};

TEST_F(Scheduling, StepsPerUpdateBatchOrEpoch) {
  schedule_ = counting(Per::update);
  EXPECT_THAT(steps_of("update", {}), ElementsAre(1, 2, 3, 4, 5, 6, 7));
  schedule_ = schedule_.stepped(Per::batch);
  EXPECT_THAT(steps_of("batch", {}), ElementsAre(1, 4, 7, 8, 11, 14, 15));
  schedule_ = schedule_.stepped(Per::epoch);
  EXPECT_THAT(steps_of("epoch", {}), ElementsAre(1, 1, 1, 2, 2, 2, 3));
  EXPECT_THAT([&] { steps_of("batch", {}); },
              fails_with<UsageError>("schedule.per was 'batch' and is now 'epoch'"));
}

TEST_F(Scheduling, StepsByHand) {
  Script script;
  for (const int update : {1, 4, 5})
    script.after[update] = [&] { script.trainer->step_schedule(); };
  schedule_ = counting(Per::hand);
  EXPECT_THAT(steps_of("a", {.callbacks = {&script}}), ElementsAre(1, 2, 2, 2, 3, 4, 4));

  script.after[1] = [&] { script.trainer->step_schedule("head"); };
  EXPECT_THAT([&] { steps_of("b", {.callbacks = {&script}}); },
              fails_with<UsageError>("no schedule of head that is stepped by hand"));
}

TEST_F(Scheduling, CountsForAGroupOnlyTheUpdatesThatStepIt) {
  pool_.groups = {{"head", {"head.*"}}};
  schedule_ = {[](std::int64_t /*step*/) { return 0.5; }};
  const TrainerOptions options{.steps = {{"", {"default"}}, {"", {"head"}, 3}},
                               .group_schedules = {{"head", counting(Per::update)}}};
  EXPECT_THAT(steps_of("a", options, "step"), ElementsAre(0.5, 0.5, 0.5, 1, 0.5, 0.5, 0.5, 2, 0.5));
  EXPECT_THAT(logged("a", "checkpoint", "update"), ElementsAre(3, 4, 6, 7));
  EXPECT_THAT([&] { run("a", {.max_updates = 8}, pool_); },
              fails_with<UsageError>("steps.2.every was '3' and is now 'not set'"));
}

TEST_F(Scheduling, LowersTheRateOnAPlateauDownToItsFloor) {
  Scores scores({{1, 5}, {2, 5}, {3, 4.9}, {4, 5}, {5, 5}, {6, 5}, {7, 5}});
  config_ = "lists";
  pool_.reducers = scores.pool().reducers;
  schedule_ = schedule::reduce_on_plateau(
      {.factor = 0.5, .patience = 0, .threshold = 0.1, .cooldown = 1, .floor = 0.2});
  EXPECT_THAT(
      steps_of("a", {.monitor = {"samples"}, .valid_interval_updates = 1, .callbacks = {&scores}}),
      ElementsAre(1, 1, 0.5, 0.5, 0.25, 0.25, 0.2));
}

/// The gains in updates 4 and 5 are under the threshold, and the run is resumed between them.
TEST_F(Scheduling, WaitsOutAPlateausPatienceFromTheLastGainAboveItsThreshold) {
  Scores scores({{1, 10}, {2, 5}, {3, 4}, {4, 3.9}, {5, 3.8}, {6, 1}, {7, 1}});
  config_ = "lists";
  pool_.reducers = scores.pool().reducers;
  schedule_ = schedule::reduce_on_plateau({.factor = 0.5, .patience = 1, .threshold = 0.1});
  EXPECT_THAT(
      steps_of("a", {.monitor = {"samples"}, .valid_interval_updates = 1, .callbacks = {&scores}}),
      ElementsAre(1, 1, 1, 1, 1, 0.5, 0.5));
}

TEST_F(Scheduling, SeesNoPlateauInTheValidationThatOnlyAStopBringsAbout) {
  Scores scores({{3, 5}, {4, 5}, {6, 5}, {7, 5}});
  config_ = "lists";
  pool_.reducers = scores.pool().reducers;
  schedule_ = schedule::reduce_on_plateau({.factor = 0.5, .patience = 0});
  EXPECT_THAT(steps_of("a", {.monitor = {"samples"}, .callbacks = {&scores}}),
              ElementsAre(1, 1, 1, 1, 1, 1, 0.5));
}

TEST_F(Scheduling, RefusesWhatMakesNoSense) {
  const auto with = [this](const TrainerOptions& options) {
    return [=, this] { steps_of("a", options); };
  };
  EXPECT_THAT(with({.steps = {}}), fails_with<UsageError>("at least one step"));
  EXPECT_THAT(with({.steps = {{.every = 2}}}), fails_with<UsageError>("first step"));
  EXPECT_THAT(with({.steps = {{.groups = {"haed"}}}}), fails_with<UsageError>("'haed'"));
  EXPECT_THAT(with({.group_schedules = {{"haed", schedule::constant()}}}),
              fails_with<UsageError>("'haed'"));
  schedule_ = schedule::reduce_on_plateau({.factor = 2});
  EXPECT_THAT(with({}), fails_with<UsageError>("factor", "not 2"));
  schedule_ = {[](std::int64_t step) { return step < 3 ? 1.0 : -1.0; }};
  EXPECT_THAT(with({}), fails_with<UsageError>("the schedule gives -1 at step 3"));
}

}  // namespace
}  // namespace lockstep::test

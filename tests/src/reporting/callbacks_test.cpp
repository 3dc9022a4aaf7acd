#include <csignal>

#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

/// Writes each point that it is called at into a list that it may share.
struct Diarist : Callback {
  Diarist(std::vector<std::string>& into, std::string tag) : list(into), prefix(std::move(tag)) {}

  void note(const std::string& point) {
    list.push_back(prefix + point);
    if (point == fails_at) throw std::runtime_error(prefix + "fails");
  }
  void note(const std::string& point, std::int64_t number) {
    note(point + " " + std::to_string(number));
  }

  void on_start_up(Trainer& /*trainer*/, Coordinator& /*replicas*/) override { note("start_up"); }
  void on_resume(const ResumeReport& report) override { note("resume", report.update); }
  void on_replicas_started(const std::vector<ReplicaInfo>& /*all*/) override { note("replicas"); }
  void on_training_start() override { note("training_start"); }
  void on_epoch_start(std::int64_t epoch) override { note("epoch_start", epoch); }
  void on_update(const UpdateReport& report) override { note("update", report.update); }
  void on_validation_start(std::int64_t update) override { note("validation_start", update); }
  void on_validation(const ValidationReport& report) override { note("validation", report.update); }
  void on_epoch_end(std::int64_t epoch) override { note("epoch_end", epoch); }
  void on_save(std::int64_t update) override { note("save", update); }
  void on_saved(const CheckpointReport& report) override {
    EXPECT_EQ(read_checkpoint(report.path).updates.attempted, report.update);
    note("saved", report.update);
  }
  void on_finish(const TrainingResult& /*result*/) override { note("finish"); }
  void on_shut_down() override { note("shut_down"); }

  std::vector<std::string>& list;
  std::string prefix;
  std::string fails_at;
};

/// Its state is the points that it has seen.
struct Rememberer : Callback {
  explicit Rememberer(std::string first = "") : seen(std::move(first)) {}
  void on_training_start() override { seen += seen.empty() ? "start" : ""; }
  void on_epoch_start(std::int64_t /*epoch*/) override { seen += "("; }
  void on_update(const UpdateReport& report) override { seen += std::to_string(report.update); }
  void on_epoch_end(std::int64_t /*epoch*/) override { seen += ")"; }
  Properties state() const override { return {{"seen", seen}}; }
  void restore(const Properties& state) override { seen = state.at("seen"); }

  std::string seen;
};

class WithCallbacks : public testing::Test, protected Runs {
 protected:
  std::vector<std::string> list_;
};

TEST_F(WithCallbacks, CallsEachPointInItsOrder) {
  Diarist diarist(list_, "");
  StopAfter stop(2);
  run("a", {.max_epochs = 1, .validate_first = true, .callbacks = {&diarist, &stop}});
  EXPECT_THAT(list_, ElementsAre("start_up", "replicas", "training_start", "validation_start 0",
                                 "validation 0", "epoch_start 1", "update 1", "update 2", "save 2",
                                 "saved 2", "finish", "shut_down"));
  list_.clear();
  run("a", {.max_epochs = 1, .validate_first = true, .callbacks = {&diarist}});
  EXPECT_THAT(list_, ElementsAre("start_up", "resume 2", "replicas", "training_start", "update 3",
                                 "validation_start 3", "validation 3", "epoch_end 1", "save 3",
                                 "saved 3", "finish", "shut_down"));
}

TEST_F(WithCallbacks, TellsOfEachStepBeforeItsUpdate) {
  struct : Callback {
    void on_step(const StepReport& report) override { seen.push_back(report.objective); }
    void on_update(const UpdateReport& report) override {
      seen.push_back(std::to_string(report.update));
    }
    std::vector<std::string> seen;
  } steps;
  run("a", {.steps = {{"first"}, {"second", {}, 2}}, .max_updates = 2, .callbacks = {&steps}});
  EXPECT_THAT(steps.seen, ElementsAre("first", "1", "first", "second", "2"));
}

TEST_F(WithCallbacks, ShutsDownInReverseAfterAnErrorAndTellsThatError) {
  Diarist a(list_, "a ");
  Diarist b(list_, "b ");
  a.fails_at = "update 2";
  b.fails_at = "shut_down";
  EXPECT_THAT([&] { run("x", {.max_epochs = 1, .callbacks = {&a, &b}}); },
              fails_with<std::runtime_error>("a fails"));
  EXPECT_THAT(std::span(list_).last(3), ElementsAre("a update 2", "b shut_down", "a shut_down"));

  a.fails_at = "";
  EXPECT_THAT([&] { run("y", {.max_epochs = 1, .callbacks = {&a, &b}}); },
              fails_with<std::runtime_error>("b fails"));
  EXPECT_EQ(list_.back(), "a shut_down");
}

TEST_F(WithCallbacks, ShutsDownOnlyThoseThatHaveStartedUp) {
  Diarist a(list_, "a ");
  Diarist b(list_, "b ");
  Diarist c(list_, "c ");
  b.fails_at = "start_up";
  EXPECT_THROW(run("x", {.max_epochs = 1, .callbacks = {&a, &b, &c}}), std::runtime_error);
  EXPECT_THAT(list_, ElementsAre("a start_up", "b start_up", "a shut_down"));
}

TEST_F(WithCallbacks, KeepsTheirStateAcrossARestart) {
  Rememberer first("1:");
  Rememberer second("2:");
  run("a", {.max_updates = 4, .callbacks = {&first, &second}});
  first.seen = second.seen = "forgotten";
  Rememberer added("3:");
  run("a", {.max_epochs = 2, .callbacks = {&first, &second, &added}});
  EXPECT_EQ(first.seen, "1:(123)(456)");
  EXPECT_EQ(second.seen, "2:(123)(456)");
  EXPECT_EQ(added.seen, "3:56)");
}

TEST_F(WithCallbacks, RewindsTheirStateInARecovery) {
  Rememberer rememberer;
  Script script;
  for (const int update : {1, 5}) {
    script.after[update] = [this] { ::kill(replicas_->replicas()[0].pid, SIGKILL); };
  }
  run("a", {.max_epochs = 2, .callbacks = {&rememberer, &script}});
  EXPECT_THAT(logged("a", "recovery", "from_update"), ElementsAre(0, 3));
  EXPECT_EQ(rememberer.seen, "start(123)(456)");
}

TEST_F(WithCallbacks, RestoresAStateThatHasBecomeEmpty) {
  struct Milestones : Callback {
    void on_update(const UpdateReport& /*report*/) override { pending.clear(); }
    Properties state() const override { return pending; }
    void restore(const Properties& state) override { pending = state; }
    Properties pending{{"first", "update"}};
  } before, after;
  run("a", {.max_updates = 1, .callbacks = {&before}});
  run("a", {.max_updates = 1, .callbacks = {&after}});
  EXPECT_THAT(after.pending, testing::IsEmpty());
}

TEST_F(WithCallbacks, RefusesToDropTheStateOfOneThatIsGone) {
  Rememberer rememberer;
  run("a", {.max_updates = 1, .callbacks = {&rememberer}});
  EXPECT_THAT([&] { run("a", {.max_updates = 2}); },
              fails_with<UsageError>("Rememberer", "name()"));
}

TEST_F(WithCallbacks, KeepsWhatOnResumeDidThroughARecovery) {
  struct : Rememberer {
    void on_start_up(Trainer& running, Coordinator& /*replicas*/) override { trainer = &running; }
    void on_resume(const ResumeReport& /*report*/) override {
      seen += "|";
      trainer->step_schedule();
    }
    Trainer* trainer = nullptr;
  } rememberer;
  schedule_ = schedule::constant(2).stepped(Per::hand);
  Script script;
  script.after[2] = [this] { ::kill(replicas_->replicas()[0].pid, SIGKILL); };
  for (const int last : {1, 3})
    run("a", {.max_updates = last, .callbacks = {&rememberer, &script}});
  EXPECT_THAT(logged("a", "recovery", "from_update"), ElementsAre(1));
  EXPECT_EQ(rememberer.seen, "start(1|23)");
  EXPECT_THAT(logged("a", "update", "lr"), ElementsAre(1e-3 / 2, 1e-3, 1e-3, 1e-3));
}

/// The loss shows after the wish in update 2, and before it in update 3, which is validated.
TEST_F(WithCallbacks, StopsAtTheUpdateThatWasMeantThoughAReplicaDiesThere) {
  for (const int last : {2, 3}) {
    struct : Script {
      bool wants_to_stop() override { return after.empty() && !std::exchange(said, true); }
      bool said = false;
    } script;
    script.after[last] = [this] { ::kill(replicas_->replicas()[0].pid, SIGKILL); };
    const std::string name = std::to_string(last);
    EXPECT_EQ(run(name, {.max_epochs = 2, .callbacks = {&script}}).updates, last);
    EXPECT_THAT(logged(name, "recovery", "from_update"), ElementsAre(0));
    EXPECT_TRUE(weights_ == undisturbed({.max_updates = last}));
  }
}

TEST_F(WithCallbacks, FinishesTheSaveUnderWayBeforeAnErrorComesOut) {
  Diarist diarist(list_, "");
  diarist.fails_at = "epoch_start 2";
  EXPECT_THROW(run("a", {.max_epochs = 2, .callbacks = {&diarist}}), std::runtime_error);
  EXPECT_THAT(list_, testing::Contains("saved 3"));
  EXPECT_EQ(list_.back(), "shut_down");
}

TEST_F(WithCallbacks, NamesOneWhoseStateIsNotText) {
  Rememberer binary("\xff");
  EXPECT_THAT([&] { run("a", {.max_updates = 1, .callbacks = {&binary}}); },
              fails_with<UsageError>("Rememberer", "UTF-8"));
}

TEST_F(WithCallbacks, GivesThemTheMetricsOfTheHook) {
  config_ = "hook";
  run("a", {.max_updates = 3});
  EXPECT_THAT(logged("a", "update", "tensors"), ElementsAre(3, 2, 2));
}

}  // namespace
}  // namespace lockstep::test

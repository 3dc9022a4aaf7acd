#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

std::string verdict_on(const std::string& config, const std::vector<int>& replicas) {
  Data data;
  const std::optional<Difference> difference =
      first_difference({"regression", config}, data,
                       {.coordinator = {.devices = "cpu"},
                        .trainer = {.batches_per_update = 3, .max_updates = 4},
                        .replicas = replicas});
  return difference ? testing::PrintToString(*difference) : "the same";
}

TEST(Reproducibility, PassesAModelThatDrawsFromItsKeys) {
  EXPECT_EQ(verdict_on("dropout", {1, 2, 3}), "the same");
}

TEST(Reproducibility, CatchesUnseededRandomness) {
  EXPECT_EQ(
      verdict_on("unseeded", {1, 2}),
      "the run on 2 replicas first differs from the reference in 'head.weight', after update 1");
}

TEST(Reproducibility, CatchesStateThatNoCheckpointHolds) {
  EXPECT_EQ(verdict_on("stateful", {2}),
            "the run restarted after update 2 first differs from the reference in 'head.weight', "
            "after update 3");
}

TEST(Reproducibility, CatchesACallbackThatForgetsWhenToStop) {
  struct : Callback {
    void on_start_up(Trainer& /*trainer*/, Coordinator& /*replicas*/) override { seen = 0; }
    void on_update(const UpdateReport& /*report*/) override { ++seen; }
    bool wants_to_stop() override { return seen == 2; }
    int seen = 0;
  } forgetful;
  Data data;
  const std::optional<Difference> difference =
      first_difference({"regression"}, data,
                       {.coordinator = {.devices = "cpu"},
                        .trainer = {.max_updates = 9, .callbacks = {&forgetful}},
                        .replicas = {1}});
  EXPECT_EQ(testing::PrintToString(difference.value()),
            "of the reference and the run restarted after update 1, only one made update 3");
}

TEST(Reproducibility, CatchesACallbackThatARecoveryUpsets) {
  struct : Callback {
    void on_start_up(Trainer& /*trainer*/, Coordinator& running) override { replicas = &running; }
    void on_recovery(const RecoveryReport& /*report*/) override { upset = true; }
    void on_replicas_started(const std::vector<ReplicaInfo>& /*all*/) override {
      if (upset) replicas->set_seed(2);
    }
    Coordinator* replicas = nullptr;
    bool upset = false;
  } touchy;
  Data data;
  ReproducibilityCheck check{{.devices = "cpu"}, {.max_updates = 4, .callbacks = {&touchy}}, {2}};
  EXPECT_FALSE(first_difference({"regression", "dropout"}, data, check));
  check.kills = true;
  EXPECT_EQ(
      testing::PrintToString(first_difference({"regression", "dropout"}, data, check).value()),
      "the run that lost a replica after update 2 first differs from the reference in "
      "'head.weight', after update 3");
}

TEST(Fingerprint, ChangesWithOneBitOrAName) {
  const HostTensor zero = HostTensor::of(std::vector{0.0F});
  const std::set<std::string> all{fingerprint(TensorMap{{"a", zero}}),
                                  fingerprint(TensorMap{{"b", zero}}),
                                  fingerprint(TensorMap{{"a", HostTensor::of(std::vector{-0.0F})}}),
                                  fingerprint(Checkpoint{.model = {{"a", zero}}}),
                                  fingerprint(Checkpoint{.optimizer = {{"a", zero}}}),
                                  fingerprint(Checkpoint{.seed = 1}),
                                  fingerprint(Checkpoint{})};
  EXPECT_EQ(all.size(), 7);
  EXPECT_THAT(all, testing::Each(testing::MatchesRegex("[0-9a-f]{16}")));
  EXPECT_EQ(fingerprint(Checkpoint{.sections = {{"platform", {{"a", "b"}}}}}),
            fingerprint(Checkpoint{}));
}

}  // namespace
}  // namespace lockstep::test

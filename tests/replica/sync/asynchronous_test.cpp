#include <csignal>

#include "futures/wire.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/own_state.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

class Asynchrony : public OnPool, protected Runs {
 protected:
  static Coordinator bounded_by(int max_staleness) {
    return start(on_pool({.optimizer = Sgd{1}, .sync = Asynchronous{max_staleness}}), "marks");
  }

  /// It adds 1 to the weight at its place.
  static Batch adding_at(std::uint64_t place) {
    return Samples{.first = place, .count = 1, .mark = -1};
  }
};

/// Each update has a weight of its own. So the model can count the pushes that it has pulled, which
/// gives the staleness apart from what the replica says.
TEST_P(Asynchrony, AppliesEachDeltaOnceAndWithinTheBound) {
  constexpr int updates = 40;
  for (const int bound : {0, 1, 2, 5}) {
    Coordinator replicas = bounded_by(bound);
    std::vector<std::pair<Future<BatchResult>, Future<UpdateResult>>> sent;
    for (int update = 0; update < updates; ++update) {
      // Batches that add nothing make some updates much longer than others.
      std::vector<Batch> list(update % 7 == 0 ? 32 : 1, Samples{.count = 0, .mark = 0});
      list[0] = adding_at(update);
      Future<BatchResult> forward = replicas.forward(replicas.prepare_batches(list));
      sent.emplace_back(std::move(forward), replicas.update_async());
    }

    std::vector<float> expected(tail_size);
    std::fill_n(expected.begin(), updates, 1);
    EXPECT_EQ(floats_of(replicas.model_state().at("tail.weight")), expected);
    for (int update = 0; update < updates; ++update) {
      const double pulled =
          sent[update].first.get().metrics.at("marks") / (update % 7 == 0 ? 32 : 1);
      const UpdateResult result = sent[update].second.get();
      EXPECT_EQ(result.staleness, result.updates.applied - 1 - std::llround(pulled));
      EXPECT_LE(result.staleness, bound);
    }
  }
}

TEST_P(Asynchrony, GoesOnWithoutAStoppedReplicaUpToTheBound) {
  Coordinator replicas = bounded_by(5);
  const int stopped = replicas.replicas()[0].pid;
  replicas.step({adding_at(0)});
  ::kill(stopped, SIGSTOP);
  Future<UpdateResult> late = replicas.update_async();
  for (int update = 1; update <= 5; ++update) {
    replicas.step({adding_at(update)});
    EXPECT_EQ(replicas.update().updates.applied, update);
  }
  replicas.step({adding_at(6)});
  Future<UpdateResult> held_back = replicas.update_async();
  EXPECT_FALSE(held_back.wait_for(std::chrono::milliseconds(50)));

  ::kill(stopped, SIGCONT);
  EXPECT_EQ(late.get().staleness, 5);
  EXPECT_EQ(held_back.get().staleness, 1);
}

TEST_P(Asynchrony, BlamesTheReplicaThatHoldsTheOthersBack) {
  Coordinator replicas = start(
      on_pool({.sync = Asynchronous{1}, .timeout = std::chrono::milliseconds(1000)}), "marks");
  replicas.forward(replicas.prepare_batches({Samples{.fault = Fault::hangs}}));
  replicas.update_async();
  EXPECT_THAT([&] { make_updates(replicas, 0, 2); }, fails_with<ReplicaLost>("replica 0 ("));
}

TEST_P(Asynchrony, WithNoStalenessAndPlainSgdGivesTheBitsOfExactAveraging) {
  data_.largest = Samples{};
  run("exact", {.max_epochs = 2}, {.optimizer = Sgd{}, .replicas = 1});
  const TensorMap exact = weights_;
  run("async", {.max_epochs = 2}, on_pool({.optimizer = Sgd{}, .sync = Asynchronous{0}}));
  EXPECT_TRUE(weights_ == exact);
  EXPECT_EQ(logged("async", "update", "loss"), logged("exact", "update", "loss"));
}

TEST_P(Asynchrony, KeepsEachReplicasOptimizerThroughACheckpointAndAnEvaluationInAnUpdate) {
  const CoordinatorOptions options = on_pool({.sync = Asynchronous{}});
  Coordinator first = start(options);
  make_updates(first, 0, 3);
  Coordinator second = start(options);
  second.load_checkpoint(first.save_checkpoint());

  make_updates(first, 3, 4);
  second.step(batches(3, 5));
  second.evaluate(batches(9, 3));
  second.update();
  const Checkpoint end = second.save_checkpoint();
  EXPECT_EQ(fingerprint(end), fingerprint(first.save_checkpoint()));
  EXPECT_EQ(end.replicas.at(0).at("optimizer/tail.weight.step").values<std::int64_t>()[0], 2);
  EXPECT_EQ(end.replicas.at(1).at("optimizer/tail.weight.step").values<std::int64_t>()[0], 1);
}

/// The evaluation shows the open update's replica a push that it has not pulled.
TEST_P(Asynchrony, PushesOnlyItsOwnDeltaAfterAnEvaluationInAnUpdate) {
  Coordinator replicas = bounded_by(5);
  const int stopped = replicas.replicas()[0].pid;
  replicas.step({adding_at(0)});
  ::kill(stopped, SIGSTOP);
  replicas.update_async();
  replicas.step({adding_at(1)});
  ::kill(stopped, SIGCONT);
  replicas.evaluate(batches(9, 3));
  EXPECT_EQ(replicas.update().staleness, 1);
  const std::vector<float> tail = floats_of(replicas.model_state().at("tail.weight"));
  EXPECT_THAT(std::span(tail).first(3), testing::ElementsAre(1, 1, 0));
}

TEST_P(Asynchrony, ReportsInOrderAndRetriesWhileUpdatesOverlap) {
  config_ = "marks";
  run("exact", {.max_epochs = 2}, {.optimizer = Sgd{}, .replicas = 1});
  const TensorMap exact = weights_;

  for (const auto& [index, fault] :
       {std::pair(0, Fault::dawdles), {3, Fault::no_memory_in_forward}}) {
    auto samples = futures::decode<Samples>(data_.batch(1, index));
    samples.fault = fault;
    samples.fuse = folder_ / std::to_string(index);
    data_.replaced[{1, index}] = samples;
  }
  run("async", {.max_epochs = 2}, on_pool({.optimizer = Sgd{}, .sync = Asynchronous{}}));
  EXPECT_TRUE(weights_ == exact);
  EXPECT_THAT(logged("async", "update", "update"), testing::ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(logged("async", "out_of_memory", "update"), testing::ElementsAre(2));
  EXPECT_THAT(logged("async", "update", "staleness"), testing::Each(testing::Le(2)));
  EXPECT_EQ(logged("async", "validation", "loss"), logged("exact", "validation", "loss"));
}

TEST_P(Asynchrony, LetsCallbacksUseTheCoordinatorWhileUpdatesAreUnderWay) {
  config_ = "marks";
  run("exact", {.max_epochs = 2}, {.optimizer = Sgd{}, .replicas = 1});
  const TensorMap exact = weights_;

  Script script;
  script.after[1] = [this] { replicas_->evaluate(batches(9, 2)); };
  script.after[4] = [this] { replicas_->resize(2); };
  run("async", {.max_epochs = 2, .callbacks = {&script}},
      on_pool({.optimizer = Sgd{}, .sync = Asynchronous{}}));
  EXPECT_TRUE(weights_ == exact);
}

TEST_P(Asynchrony, KeepsALaterUpdateFromAnEarlierCall) {
  Coordinator replicas = bounded_by(5);
  replicas.call_async<rpc::PrepareBatch>(2, Batch(Samples{.fault = Fault::dawdles}), 0);
  replicas.call_async<rpc::Evaluate>(2, 0);
  Future<Bytes> tail = replicas.call(2, "tail");
  make_updates(replicas, 0, 1);
  EXPECT_THAT(tail.get(), testing::Each(std::byte{0}));
}

RUN_ON(cpu, Cpu, Asynchrony, 3);
RUN_ON(stand_in, StandIn, Asynchrony, 3);
RUN_ON(gpu, Gpu, Asynchrony, 3);

}  // namespace
}  // namespace lockstep::test

// What travels between the replicas, in which precision, and what is refused.

#include "tests/support/backends.hpp"
#include "tests/support/own_state.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

class Exchange : public OnPool {
 protected:
  /// After one step at a rate of 1, on a batch for each mark.
  static std::optional<float> weight_after(const std::vector<float>& marks, const Sync& sync,
                                           Compression compression, double premultiplier) {
    Coordinator replicas = start(on_pool({.optimizer = Sgd{1},
                                          .sync = sync,
                                          .compression = compression,
                                          .premultiplier = premultiplier}),
                                 "marks");
    for (std::size_t i = 0; i < marks.size(); i += 2) {
      replicas.step(
          {Samples{.count = 1, .mark = marks[i]}, Samples{.count = 1, .mark = marks[i + 1]}});
    }
    if (replicas.update().outcome != UpdateOutcome::applied) return std::nullopt;
    return replicas.model_state().at("tail.weight").values<float>()[0];
  }
};

TEST_P(Exchange, RoundsWhatIsSentButNotTheSum) {
  EXPECT_EQ(weight_after({2049, 0}, AllReduce{}, Compression::fp16, 1), -2048 / 2.0);
  EXPECT_EQ(weight_after({2048, 1}, AllReduce{}, Compression::fp16, 1), -2049 / 2.0);
  EXPECT_EQ(weight_after({257, 0}, AllReduce{}, Compression::bf16, 1), -256 / 2.0);
  EXPECT_EQ(weight_after({256, 1, 512, 2}, AllReduce{}, Compression::bf16, 1), -771 / 4.0);
}

TEST_P(Exchange, IsKeptInRangeByThePremultiplier) {
  constexpr float tiny = 0x1p-30F;
  for (const Sync& sync : std::vector<Sync>{AllReduce{}, LocalSgd{1}}) {
    EXPECT_EQ(weight_after({tiny, 3 * tiny}, sync, Compression::fp16, 1), 0);
    EXPECT_EQ(weight_after({tiny, 3 * tiny}, sync, Compression::fp16, 0x1p20), -2 * tiny);
  }
  EXPECT_EQ(weight_after({0x1p20, 0}, AllReduce{}, Compression::fp16, 1), std::nullopt);
  EXPECT_EQ(weight_after({0x1p20, 0}, AllReduce{}, Compression::fp16, 0x1p-8), -0x1p19);
}

TEST_P(Exchange, MovesTheBytesThatEachMethodNeeds) {
  const auto models_an_update = [](const Sync& sync, Compression compression = Compression::none) {
    constexpr double model_bytes = 7.0 * 1024 * sizeof(float);
    Coordinator replicas =
        start(Pool{GetParam().backend, 4}.with({.sync = sync, .compression = compression}));
    double bytes = 0;
    for (int update = 0; update < 2; ++update) {
      replicas.step(batches(update, 4));
      replicas.evaluate(batches(9, 1));
      bytes += static_cast<double>(replicas.update().exchanged_bytes);
    }
    return bytes / 2 / model_bytes;
  };
  // The slack is for the statistics and the buffers.
  EXPECT_NEAR(models_an_update(AllReduce{}), 2 * 3, 0.06);
  EXPECT_NEAR(models_an_update(AllReduce{}, Compression::bf16), 1.5 * 3, 0.06);
  EXPECT_NEAR(models_an_update(LocalSgd{2}), 2 * 3 / 2.0, 0.06);
  EXPECT_NEAR(models_an_update(LocalSgd{2}, Compression::fp16), 3 / 2.0, 0.06);
  EXPECT_NEAR(models_an_update(Gossip{2}), 4 / 2.0, 0.06);
  EXPECT_NEAR(models_an_update(Gossip{1, GossipGraph::ring}), 2 * 4, 0.06);
  EXPECT_NEAR(models_an_update(Asynchronous{}), 2, 0.06);
}

RUN_ON(cpu, Cpu, Exchange, 2);
RUN_ON(stand_in, StandIn, Exchange, 2);
RUN_ON(gpu, Gpu, Exchange, 2);

class SyncOptions : public testing::Test, protected Runs {};

TEST_F(SyncOptions, ThatMakeNoSenseAreRefusedWithTheReason) {
  const Asynchronous async;
  const std::vector<std::pair<CoordinatorOptions, const char*>> cases{
      {{.sync = LocalSgd{0}}, "period must be at least 1"},
      {{.sync = Gossip{-1}}, "period must be at least 1"},
      {{.sync = CustomSync{"follow_one", 0}}, "period must be at least 1"},
      {{.sync = CustomSync{"follow_one", 1, {"origin"}}}, "array named 'origin'"},
      {{.sync = Asynchronous{-1}}, "max_staleness must be at least 0"},
      {{.precision = Precision::fp16, .sync = async}, "loss scale"},
      {{.sync = async, .compression = Compression::bf16}, "lose part of a step"},
      {{.sync = async, .comm_streams = 2}, "host memory"},
      {{.average_decay = 0.9, .sync = async}, "no replica sees every step"},
      {{.premultiplier = 2}, "there is no compression"},
      {{.compression = Compression::fp16, .premultiplier = -1}, "must be above 0"},
      {{.comm_streams = 0}, "from 1 to 8"}};
  for (const auto& each : cases) {
    EXPECT_THAT([&] { start(each.first); }, fails_with<UsageError>(each.second));
  }
  EXPECT_THAT([this] { run("a", {}, {.sync = LocalSgd{}, .replicas = 4}); },
              fails_with<UsageError>("at least 4 batches an update, not 3"));
  Script grows;
  grows.after[1] = [this] { replicas_->resize(4); };
  EXPECT_THAT([&] { run("b", {.callbacks = {&grows}}, {.sync = LocalSgd{}, .replicas = 2}); },
              fails_with<UsageError>("at least 4 batches an update, not 3"));
  EXPECT_THAT([&] { run("a", {.steps = std::vector<Step>(2)}, {.sync = async}); },
              fails_with<UsageError>("several steps"));
}

TEST_F(SyncOptions, DefineTheExperimentAndTheReplicasItsBits) {
  run("a", {.max_updates = 1}, {.sync = LocalSgd{2}, .replicas = 2});
  EXPECT_THAT([this] { run("a", {.max_updates = 2}, {.sync = LocalSgd{3}}); },
              fails_with<UsageError>("sync.period was '2' and is now '3'"));
  run("a", {.max_updates = 2}, {.sync = LocalSgd{2}, .replicas = 3});
  EXPECT_THAT(logged<std::string>("a", "resume", "platform_change"),
              testing::ElementsAre("replicas was '2' and is now '3'"));
}

TEST_F(SyncOptions, MayDifferForACoordinatorThatLoadsTheMean) {
  Coordinator local = start({.sync = LocalSgd{}, .replicas = 2});
  make_updates(local, 0, 2);
  Checkpoint saved = local.save_checkpoint();
  for (const Sync& sync : std::vector<Sync>{AllReduce{}, Gossip{.overlap = true}, Asynchronous{}}) {
    Coordinator other = start({.sync = sync, .replicas = 2});
    other.load_checkpoint(saved);
    EXPECT_TRUE(other.model_state() == saved.model && other.optimizer_state() == saved.optimizer);
  }
  saved.replicas[1].erase("model/rare");
  EXPECT_THAT([&] { local.load_checkpoint(saved); }, fails_with<UsageError>("lacks 'model/rare'"));
}

TEST_F(SyncOptions, NameThePremultiplierAfterAnOverflow) {
  const CoordinatorOptions pool{.compression = Compression::fp16, .premultiplier = 1e9};
  EXPECT_THAT([&] { run("a", {.max_updates = 1}, pool); }, fails_with<Error>("--premultiplier"));

  // Here it is not in the weights yet, and would be in each resumed run's.
  CoordinatorOptions overlapped = pool;
  overlapped.sync = Gossip{1, {}, /*overlap=*/true};
  overlapped.replicas = 2;
  EXPECT_THAT([&] { run("b", {.max_updates = 1}, overlapped); },
              fails_with<Error>(".correction' is not finite", "--premultiplier"));
  EXPECT_TRUE(Trainer::checkpoints_in(folder_ / "b").empty());
}

}  // namespace
}  // namespace lockstep::test

// What every strategy must do, on every back end.

#include "futures/wire.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/own_state.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

struct Strategy {
  std::string name;
  CoordinatorOptions options;
  std::string config = "dropout awaits";
};

/// The asynchronous ones are set up so that the timing cannot show in the weights.
std::vector<Strategy> all_strategies() {
  using enum Compression;
  const CustomSync custom{"outer_momentum", 2, {"velocity"}, {{"momentum", 0.5}}};
  return {
      {"AllReduce", {.comm_streams = 3}},
      {"Fp16", {.compression = fp16, .premultiplier = 8, .comm_streams = 2}},
      {"Bf16", {.compression = bf16}},
      {"TopK", {.compression = top_k, .topk_ratio = 0.1}},
      {"OneBit", {.compression = one_bit}},
      {"Local", {.sync = LocalSgd{2}, .comm_streams = 2}},
      {"LocalFp16", {.sync = LocalSgd{2}, .compression = fp16, .premultiplier = 1024}},
      {"Gossip", {.reduction = Reduction::fast, .sync = Gossip{2}}},
      {"GossipBf16", {.sync = Gossip{2, GossipGraph::ring}, .compression = bf16}},
      {"GossipOverlapped", {.sync = Gossip{2, GossipGraph::exponential, true}, .comm_streams = 2}},
      {"Custom", {.sync = custom}},
      {"AsyncInTurn", {.optimizer = Sgd{}, .sync = Asynchronous{0}}},
      {"Async", {.optimizer = Sgd{}, .sync = Asynchronous{4}}, "marks"}};
}

class EachStrategy : public testing::TestWithParam<std::tuple<Pool, Strategy>>, protected Runs {
 protected:
  void SetUp() override {
    if (pool_.backend == Backend::gpu) {
      SKIP_WITHOUT_GPU();
    }
    config_ = strategy_.config;
    strategy_.options.bucket_bytes = 12'288;
  }

  void TearDown() override { replicas_.reset(); }

  Coordinator started() { return start(pool_.with(strategy_.options), config_); }

  void expect_the_cpus_bits_after_an_eventful_run(const CoordinatorOptions& options) {
    run("plain", {.max_epochs = 2, .valid_interval_epochs = 0, .save_interval_epochs = 0},
        Pool{Backend::cpu, pool_.replicas}.with(strategy_.options));
    const TensorMap expected = weights_;

    // The stop leaves an overlapped round open, and the recovery goes back to the middle of a
    // period.
    run("eventful", {.max_updates = 2, .valid_interval_updates = 1}, options);
    auto fatal = futures::decode<Samples>(data_.batch(2, 4));
    fatal.fault = Fault::crashes;
    fatal.fuse = folder_ / "fuse";
    data_.replaced[{2, 4}] = fatal;
    run("eventful", {.max_epochs = 2}, options);

    EXPECT_THAT(logged("eventful", "recovery", "from_update"), testing::ElementsAre(3));
    EXPECT_TRUE(weights_ == expected);
    EXPECT_TRUE(read_checkpoint(checkpoint("eventful", 6)).model == expected);
  }

  std::optional<Machines> machines_;
  Pool pool_ = std::get<0>(GetParam());
  Strategy strategy_ = std::get<1>(GetParam());
};

TEST_P(EachStrategy, GivesTheCpusBitsThroughValidationsAStopAndAKill) {
  expect_the_cpus_bits_after_an_eventful_run(pool_.with(strategy_.options));
}

TEST_P(EachStrategy, GivesThoseBitsOnTwoMachinesToo) {
  machines_.emplace(pool_.backend, std::vector{1, 2});
  expect_the_cpus_bits_after_an_eventful_run(machines_->with(strategy_.options));
  EXPECT_THAT(logged<std::string>("eventful", "replica_started", "machine"),
              testing::Contains(testing::EndsWith("#2")).Times(6));
}

TEST_P(EachStrategy, ShowsOneModelToAllWhoReadItAndGoesOnFromThatWhenResized) {
  Coordinator replicas = started();
  make_updates(replicas, 0, 3);
  const Checkpoint before = replicas.save_checkpoint();

  Coordinator plain = start({.replicas = 1}, config_);
  plain.set_model_state(before.model);
  EXPECT_EQ(replicas.evaluate(batches(9, 4)).loss, plain.evaluate(batches(9, 4)).loss);
  EXPECT_THAT(replicas.call_all("tail").get(), testing::Each(before.model.at("tail.weight").data));
  EXPECT_EQ(fingerprint(replicas.save_checkpoint()), fingerprint(before));

  replicas.resize(2);
  const Checkpoint after = replicas.save_checkpoint();
  EXPECT_TRUE(after.model == before.model && after.optimizer == before.optimizer);
  ASSERT_EQ(after.replicas.size(), before.replicas.empty() ? 0 : 2);
  EXPECT_TRUE(after.replicas.empty() || after.replicas[0] == after.replicas[1]);
  replicas.step(batches(3, 5));
  EXPECT_EQ(replicas.update().updates.applied, 4);
}

TEST_P(EachStrategy, TakesOneDecisionAboutAnUpdateWhicheverReplicaMeetsTheTrouble) {
  strategy_.options.groups = {{.name = "fixed", .parameters = {"head.weight"}, .frozen = true}};
  Coordinator replicas = started();
  const Checkpoint fresh = replicas.save_checkpoint();

  EXPECT_THROW(replicas.step({Samples{}, Samples{}, Samples{.fault = Fault::backward_throws}}),
               ReplicaError);
  EXPECT_EQ(replicas.update().outcome, UpdateOutcome::batch_failed);
  EXPECT_EQ(fingerprint(replicas.save_checkpoint()), fingerprint(fresh));

  replicas.step({Samples{}, Samples{.largest_loss_scale = 0, .mark = HUGE_VALF}});
  EXPECT_TRUE(replicas.check_overflow());
  EXPECT_EQ(replicas.update().outcome, UpdateOutcome::non_finite);
  EXPECT_EQ(replicas.update().outcome, UpdateOutcome::empty);
  EXPECT_TRUE(replicas.model_state() == fresh.model);

  make_updates(replicas, 0, 3, /*count=*/1);
  const Checkpoint end = replicas.save_checkpoint();
  EXPECT_EQ(end.updates.attempted, 5);
  EXPECT_EQ(end.updates.applied, 3);
  EXPECT_TRUE(end.model.at("head.weight") == fresh.model.at("head.weight"));
  EXPECT_FALSE(end.model.at("tail.weight") == fresh.model.at("tail.weight"));
}

void PrintTo(const Strategy& strategy, std::ostream* out) {  // NOLINT(*-identifier-naming)
  *out << strategy.name;
}

#define EACH_STRATEGY_ON(backend, prefix)                                                  \
  INSTANTIATE_TEST_SUITE_P(                                                                \
      prefix, EachStrategy,                                                                \
      testing::Combine(pools(Backend::backend, {3}), testing::ValuesIn(all_strategies())), \
      [](const auto& each) { return std::get<1>(each.param).name; })

EACH_STRATEGY_ON(cpu, Cpu);
EACH_STRATEGY_ON(stand_in, StandIn);
EACH_STRATEGY_ON(gpu, Gpu);

}  // namespace
}  // namespace lockstep::test

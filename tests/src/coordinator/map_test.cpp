#include <csignal>

#include "futures/wire.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

class Map : public OnPool {
 protected:
  static Bytes input(std::string_view text) {
    return {bytes_of(text).begin(), bytes_of(text).end()};
  }

  /// For the call "risky". Input i kills its replica `deaths[i]` times.
  std::vector<Bytes> risky_inputs(const std::vector<int>& deaths) {
    std::vector<Bytes> inputs;
    for (const int count : deaths) {
      const std::filesystem::path fuse = folder_ / std::to_string(inputs.size());
      write_file(fuse, bytes_of(std::string(count, 'x')));
      inputs.push_back(input(fuse.string()));
    }
    return inputs;
  }

  std::uintmax_t calls_with(int index) {
    return file_size(folder_ / (std::to_string(index) + ".calls"));
  }

  TemporaryDirectory folder_;
  std::vector<int> lost_ranks_;
  MapOptions recovering_{
      .restore = [this](const ReplicaLost& loss) { lost_ranks_.push_back(loss.rank()); }};
};
RUN_ON(cpu, Cpu, Map, 2);
RUN_ON(stand_in, StandIn, Map, 2);

TEST_P(Map, ShardsTheInputsAndKeepsTheirOrder) {
  Coordinator replicas = start(on_pool());
  std::vector<std::string> replies;
  for (const Bytes& reply : replicas.map("greet", {input("a"), input("b"), input("c")})) {
    replies.push_back(futures::decode<std::string>(reply));
  }
  EXPECT_THAT(replies, testing::ElementsAre("a0", "b1", "c0"));
  EXPECT_THAT(replicas.map("greet", {}), testing::IsEmpty());
  EXPECT_THAT([&] { replicas.map("great", {}); }, fails_with<UsageError>("'great'", "greet"));
  EXPECT_THAT([&] { replicas.map("misbehave", {{}}, recovering_); },
              fails_with<ReplicaError>("use call_all"));
  EXPECT_THAT(lost_ranks_, testing::IsEmpty());
}

TEST_P(Map, ReadsTheChosenWeightsAlsoAfterARecovery) {
  Coordinator replicas = start(on_pool({.average_decay = 0.5}));
  replicas.step(batches(0, 2));
  replicas.update();
  const Checkpoint state = replicas.save_checkpoint();
  const Bytes averaged = replicas.model_state(Weights::averaged).at("tail.weight").data;
  ASSERT_FALSE(averaged == state.model.at("tail.weight").data);

  ::kill(replicas.replicas()[1].pid, SIGKILL);
  const MapOptions options{Weights::averaged,
                           [&](const ReplicaLost&) { replicas.load_checkpoint(state); }};
  EXPECT_TRUE(replicas.map("tail", {{}, {}}, options) == std::vector(2, averaged));
  EXPECT_TRUE(replicas.model_state() == state.model);
}

TEST_P(Map, ASurvivorDoesNotAnswerWithOtherWeightsThanWereAskedFor) {
  for (const bool averaged : {true, false}) {
    Coordinator replicas =
        start(on_pool({.average_decay = 0.5, .sync = averaged ? Sync() : LocalSgd{}}));
    ::kill(replicas.replicas()[1].pid, SIGKILL);
    EXPECT_THROW(replicas.call(1, "tail").get(), ReplicaLost);
    const Weights weights = averaged ? Weights::averaged : Weights::current;
    EXPECT_THROW(replicas.evaluate(batches(0, 1), weights), ReplicaLost);
  }
}

TEST_P(Map, SendsOnlyTheUnansweredInputsAgain) {
  Coordinator replicas = start(on_pool());
  const std::vector<Bytes> inputs = risky_inputs({0, 0, 0, 1, 0, 0});
  EXPECT_EQ(replicas.map("risky", inputs, recovering_), inputs);
  EXPECT_THAT(lost_ranks_, testing::ElementsAre(1));
  for (int i = 0; i < 6; ++i) EXPECT_EQ(calls_with(i), i == 3 ? 2 : 1) << i;
}

TEST_P(Map, GivesUpOnlyAfterRestartsThatBringNoReply) {
  Coordinator replicas = start(Pool{GetParam().backend, 1}.with());
  recovering_.max_restarts = 2;
  const std::vector<Bytes> inputs = risky_inputs({2, 2});
  EXPECT_EQ(replicas.map("risky", inputs, recovering_), inputs);
  EXPECT_EQ(lost_ranks_.size(), 4);
  EXPECT_THAT([&] { replicas.map("risky", risky_inputs({3}), recovering_); },
              fails_with<ReplicaLost>("SIGKILL"));
  EXPECT_EQ(lost_ranks_.size(), 4 + 2);
}

TEST_P(Map, ThrowsALossUnlessItCanRestoreTheState) {
  Coordinator replicas = start(on_pool());
  EXPECT_THAT([&] { replicas.map("risky", risky_inputs({0, 1})); },
              fails_with<ReplicaLost>("replica 1"));
}

}  // namespace
}  // namespace lockstep::test

// Local SGD, gossip and a rule of the user's own, against closed forms.

#include <bit>
#include <numeric>

#include "tests/support/backends.hpp"
#include "tests/support/own_state.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

class Averaging : public OnPool {
 protected:
  /// With the config "marks" and a rate of 1.
  static Coordinator marking(const Sync& sync, int count = GetParam().replicas,
                             Compression compression = Compression::none) {
    return start(Pool{GetParam().backend, count}.with(
                     {.optimizer = Sgd{1}, .sync = sync, .compression = compression}),
                 "marks");
  }

  /// Each replica adds its value to the first weight of its tail. With none, all stay where they
  /// are.
  static UpdateResult move(Coordinator& replicas, const std::vector<float>& steps = {0}) {
    std::vector<Batch> list;
    list.reserve(steps.size());
    for (const float step : steps) list.push_back(Samples{.count = 1, .mark = -step});
    replicas.step(list);
    return replicas.update();
  }

  /// Squares, whose mean over a power of two of ranks is exact.
  static std::vector<float> unlike(int count) {
    std::vector<float> values(count);
    for (int rank = 0; rank < count; ++rank) values[rank] = static_cast<float>(rank * rank);
    return values;
  }

  static float mean_of(const std::vector<float>& values) {
    return std::accumulate(values.begin(), values.end(), 0.0F) / static_cast<float>(values.size());
  }
};

TEST_P(Averaging, AfterEachPlainStepEqualsExactAveragingOnEqualBatches) {
  const auto tail_under = [](const Sync& sync, std::optional<double> grad_denom) {
    Coordinator replicas = start(on_pool({.optimizer = Sgd{}, .sync = sync}));
    for (std::uint64_t first = 0; first < 400; first += 100) {
      for (const std::uint64_t step : {first, first + 50}) {
        replicas.step({Samples{step}, Samples{step + 3}, Samples{step + 6}});
      }
      replicas.update({.grad_denom = grad_denom});
    }
    EXPECT_EQ(replicas.model_state().at("visits").values<std::int64_t>()[0], 600);
    return floats_of(replicas.model_state().at("tail.weight"));
  };
  for (const std::optional<double> denominator : {std::optional<double>(), std::optional(10.0)}) {
    EXPECT_THAT(tail_under(LocalSgd{1}, denominator),
                Pointwise(FloatNear(2e-8F), tail_under(AllReduce{}, denominator)));
  }
}

TEST_P(Averaging, EqualsSeparateRunsThatKeepTheirOptimizersAndMeetEachPeriod) {
  Coordinator together = start(on_pool({.sync = LocalSgd{2}}), "");
  make_updates(together, 0, 5, /*count=*/3);

  std::vector<Coordinator> apart;
  while (apart.size() < 3) apart.push_back(start({.replicas = 1}, ""));
  for (int update = 0; update < 5; ++update) {
    std::vector<TensorMap> states;
    for (int rank = 0; rank < 3; ++rank) {
      apart[rank].step({batches(update, 3)[rank]});
      apart[rank].update();
      states.push_back(apart[rank].model_state());
    }
    if (update % 2 == 0 && update < 4) continue;
    TensorMap mean = states[0];
    for (const char* name : {"rare", "head.weight", "tail.weight"}) {
      std::vector<float> values = floats_of(mean[name]);
      for (std::size_t i = 0; i < values.size(); ++i) {
        const auto of = [&](int rank) -> double { return states[rank][name].values<float>()[i]; };
        values[i] = static_cast<float>((of(0) + of(1) + of(2)) / 3);
      }
      mean[name].data = HostTensor::of(values).data;
    }
    for (Coordinator& each : apart) each.set_model_state(mean);
  }
  EXPECT_TRUE(together.model_state() == apart[0].model_state());
}

TEST_P(Averaging, ByGossipOnTheCompleteGraphEqualsLocalSgd) {
  Coordinator local = start(on_pool({.sync = LocalSgd{2}}));
  Coordinator gossip = start(on_pool({.sync = Gossip{2, GossipGraph::complete}}));
  make_updates(local, 0, 5);
  make_updates(gossip, 0, 5);
  EXPECT_EQ(fingerprint(gossip.save_checkpoint()), fingerprint(local.save_checkpoint()));
}

TEST_P(Averaging, OnARingTakesTheMeanWithBothSides) {
  Coordinator replicas = marking(Gossip{1, GossipGraph::ring}, 5);
  move(replicas, {3, 0, 0, 30, 0});
  EXPECT_THAT(on_each(replicas), ElementsAre(1, 1, 10, 10, 11));
}

TEST_P(Averaging, OnTheExponentialGraphReachesTheExactMeanInLog2Rounds) {
  for (const int count : {2, 4, 8}) {
    Coordinator replicas = marking(Gossip{1}, count);
    set_each(replicas, unlike(count));
    for (int round = 0; round < std::countr_zero(static_cast<unsigned>(count)); ++round) {
      EXPECT_THAT(on_each(replicas), testing::Not(Each(mean_of(unlike(count)))));
      move(replicas);
    }
    EXPECT_THAT(on_each(replicas), Each(mean_of(unlike(count))));
  }
}

TEST_P(Averaging, WithOverlapKeepsTheStepThatWasTakenMeanwhile) {
  Coordinator replicas = marking(Gossip{2, GossipGraph::complete, true});
  move(replicas, {1, 2, 3});
  move(replicas, {2, 4, 6});
  EXPECT_THAT(on_each(replicas), ElementsAre(3, 6, 9));
  move(replicas, {10, 20, 30});
  EXPECT_THAT(on_each(replicas), ElementsAre(16, 26, 36));
  move(replicas);
  EXPECT_THAT(on_each(replicas), ElementsAre(16, 26, 36));
}

/// In bf16, the neighbours of 256 are 255 and 258.
TEST_P(Averaging, InHalfPrecisionKeepsStepsThatAreTooSmallToShowInAWeight) {
  for (const Sync& sync : std::vector<Sync>{LocalSgd{1}, Gossip{1}}) {
    Coordinator replicas = marking(sync, 2, Compression::bf16);
    TensorMap state = replicas.model_state();
    state["tail.weight"] = HostTensor::of(std::vector(tail_size, 256.0F));
    replicas.set_model_state(state);
    for (int update = 1; update <= 12; ++update) {
      move(replicas, {0.25, 0});
      EXPECT_EQ(mean_of(on_each(replicas)), 256 + update * 0.125);
    }
    EXPECT_GT(on_each(replicas)[1], 256);

    // The same far from where the weights began.
    move(replicas, {512, 512});
    move(replicas, {0.25, 0});
    EXPECT_EQ(mean_of(on_each(replicas)), 768 + 13 * 0.125);
  }
}

TEST_P(Averaging, ReportsTheLargestOfTheReplicasGradientNorms) {
  Coordinator replicas = marking(LocalSgd{2});
  EXPECT_EQ(move(replicas, {1, 5, 2}).grad_norm, 5);
}

TEST_P(Averaging, SharesOneLossScaleAndTheMovingAverageOfTheMean) {
  Coordinator replicas =
      start(on_pool({.average_decay = 0.5, .precision = Precision::fp16, .sync = LocalSgd{2}}),
            "dropout hook");
  replicas.step({Samples{}, Samples{}, Samples{.largest_loss_scale = 64}});
  EXPECT_EQ(replicas.update().outcome, UpdateOutcome::overflow);

  std::vector<float> expected = floats_of(replicas.model_state().at("tail.weight"));
  for (int update = 0; update < 3; ++update) {
    replicas.step(batches(update, 3));
    const UpdateResult result = replicas.update();
    EXPECT_EQ(result.loss_scale, 64);
    EXPECT_LE(result.metrics.at("norm"), result.grad_norm * (1 + 1e-9));
    std::ranges::transform(expected, floats_of(replicas.model_state().at("tail.weight")),
                           expected.begin(), [](float old, float now) { return (old + now) / 2; });
  }
  const TensorMap averaged = replicas.model_state(Weights::averaged);
  EXPECT_THAT(floats_of(averaged.at("tail.weight")), Pointwise(FloatNear(1e-8F), expected));

  Coordinator plain = start({.replicas = 1});
  plain.set_model_state(averaged);
  const std::string before = fingerprint(replicas.save_checkpoint());
  EXPECT_EQ(replicas.evaluate(batches(9, 3), Weights::averaged).loss,
            plain.evaluate(batches(9, 3)).loss);
  EXPECT_EQ(fingerprint(replicas.save_checkpoint()), before);
}

TEST_P(Averaging, ByARuleOfTheUsersKeepsItsStateOnAnotherCount) {
  Coordinator replicas =
      marking(CustomSync{"outer_momentum", 1, {"velocity"}, {{"momentum", 0.5}}});
  move(replicas, {4, 8, 12});
  EXPECT_THAT(on_each(replicas), Each(8));
  replicas.resize(2);
  move(replicas, {1, 3});
  EXPECT_THAT(on_each(replicas), ElementsAre(8 + 4 + 2, 8 + 4 + 2));
}

TEST_P(Averaging, ByARuleOfTheUsersFollowsItsGraph) {
  Coordinator replicas = marking(CustomSync{"follow_one", 1, {}, {{"shift", 1}}});
  move(replicas, {4, 8, 16});
  EXPECT_THAT(on_each(replicas), ElementsAre(6, 8, 12));
  move(replicas);
  EXPECT_THAT(on_each(replicas), ElementsAre(9, 10, 12));
  EXPECT_THAT([&] { move(replicas); }, fails_with<ReplicaLost>("the neighbours [3]", "below 3"));
}

TEST_P(Averaging, ByARuleThatAsksForWhatItDoesNotHaveSaysSo) {
  EXPECT_THAT([] { marking(CustomSync{"absent"}); },
              fails_with<UsageError>("no sync rule named 'absent'", "follow_one"));
  Coordinator stateless = marking(CustomSync{"outer_momentum", 1});
  EXPECT_THAT([&] { move(stateless); }, fails_with<ReplicaLost>("no array named 'velocity'"));
  Coordinator stray = marking(CustomSync{"stray", 1});
  EXPECT_THAT([&] { move(stray); }, fails_with<ReplicaLost>("not its round's"));
}

RUN_ON(cpu, Cpu, Averaging, 3);
RUN_ON(stand_in, StandIn, Averaging, 3);
RUN_ON(gpu, Gpu, Averaging, 3);

class EachGraph : public Averaging {};

TEST_P(EachGraph, KeepsTheMeanAndReachesConsensus) {
  using enum GossipGraph;
  const std::vector<float> values = unlike(GetParam().replicas);
  for (const Gossip gossip : {Gossip{1, ring}, Gossip{1, exponential}, Gossip{1, complete},
                              Gossip{1, exponential, /*overlap=*/true}}) {
    Coordinator replicas = marking(gossip);
    set_each(replicas, values);
    // The slowest is a ring of eight, where a round leaves four fifths of the spread.
    for (int round = 0; round < 60; ++round) {
      move(replicas);
      if (round >= 4) continue;
      EXPECT_NEAR(mean_of(on_each(replicas)), mean_of(values), 1e-5);
    }
    EXPECT_THAT(on_each(replicas, tail_size - 1), Each(FloatNear(mean_of(values), 1e-4F)));
  }
}

RUN_ON(cpu, Cpu, EachGraph, 1, 2, 3, 4, 5, 6, 7, 8);
RUN_ON(stand_in, StandIn, EachGraph, 1, 2);

}  // namespace
}  // namespace lockstep::test

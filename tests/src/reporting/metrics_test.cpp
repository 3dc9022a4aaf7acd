#include "tests/support/helpers.hpp"
#include "tests/support/regression.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

TEST(Reduce, WeighsTheMeanAndPassesNanOn) {
  const std::vector<Measurement> some{{4, 1}, {-2, 3}, {100, 0}};
  EXPECT_EQ(reduce::mean(some), -0.5);
  EXPECT_EQ(reduce::sum(some), 102);
  EXPECT_EQ(reduce::min(some), -2);
  EXPECT_EQ(reduce::max(some), 100);
  for (const auto reducer : {reduce::sum, reduce::mean, reduce::min, reduce::max}) {
    EXPECT_TRUE(std::isnan(reducer(std::vector<Measurement>{{1}, {NAN}, {2}})));
  }
}

TEST(Reduce, GetsTheBatchesInTheirOrderOnAnyReplicaCount) {
  const Reducer digits = [](std::span<const Measurement> all) {
    double number = 0;
    for (const Measurement& each : all) number = 10 * number + static_cast<double>(each.weight);
    return number;
  };
  for (const int count : {1, 3}) {
    Coordinator replicas = start(
        {.reducers = {{"batches", digits}, {"samples", reduce::mean}, {"absent", reduce::min}},
         .replicas = count},
        "lists");
    EXPECT_EQ(replicas.step(batches(0, 5)).metrics["batches"], 12312);
    BatchResult result = replicas.evaluate(batches(0, 4));
    EXPECT_EQ(result.metrics["batches"], 1231);
    EXPECT_THAT(result.gathered["samples"], ElementsAre(1, 11, 12, 21, 22, 23, 31));
    EXPECT_EQ(result.metrics["samples"], 121.0 / 7);
    EXPECT_FALSE(result.metrics.contains("absent"));
  }
}

TEST(ConfusionMatrix, GivesTheAccuracyOfEachClass) {
  const std::vector<double> truth{0, 0, 0, 0, 7, 7};
  const ConfusionMatrix matrix(truth, std::vector<double>{0, 0, 0, 7, 7, 3});
  EXPECT_THAT(matrix.classes(), ElementsAre(0, 3, 7));
  EXPECT_EQ(matrix.count(0, 7), 1);
  EXPECT_EQ(matrix.count(7, 0), 0);
  EXPECT_EQ(matrix.accuracy(), 4.0 / 6);
  EXPECT_EQ(matrix.accuracy(0), 0.75);
  EXPECT_EQ(matrix.accuracy(7), 0.5);
  EXPECT_TRUE(std::isnan(matrix.accuracy(3)));
  EXPECT_THAT([&] { ConfusionMatrix(truth, {}); }, fails_with<UsageError>("6 true", "0 predicted"));
  EXPECT_THAT([&] { ConfusionMatrix(truth, std::vector(6, 0.5)); },
              fails_with<UsageError>("not 0.5"));
}

}  // namespace
}  // namespace lockstep::test

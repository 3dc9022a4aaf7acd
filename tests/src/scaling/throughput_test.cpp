#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "src/scaling/batch_size_policy.hpp"

namespace lockstep::test {
namespace {

/// From the paper's formula, with a random error of about `jitter` in each time.
std::vector<Timing> simulated(const ThroughputModel& truth, double jitter) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  std::vector<Timing> timings;
  for (const int replicas : {1, 2, 4, 8}) {
    for (const int in_a_row : {1, 1, 2, 5}) {
      for (const double samples : {100, 300, 1000, 2000, 4000, 8000}) {
        const double batch = truth.batch_base + truth.per_sample * samples;
        const double sync =
            replicas == 1 ? 0 : truth.sync_base + truth.per_replica * (replicas - 2);
        const double last = std::pow(std::pow(batch, truth.overlap) + std::pow(sync, truth.overlap),
                                     1 / truth.overlap);
        const double drift = std::exp(jitter * normal(random));
        timings.push_back({{replicas, replicas * in_a_row, samples},
                           drift * ((in_a_row - 1) * batch + last),
                           drift * (last - batch)});
      }
    }
  }
  return timings;
}

TEST(ThroughputModel, RecoversKnownConstants) {
  for (const ThroughputModel& truth :
       {ThroughputModel{0.01, 2e-5, 0.05, 0.01, 2}, ThroughputModel{0.002, 1e-5, 0.02, 0.004, 1.1},
        ThroughputModel{0.5, 1e-3, 2, 0.3, 5}}) {
    for (const auto& [jitter, slack] : {std::pair(0.0, 0.001), {0.02, 0.1}}) {
      const ThroughputModel fit = ThroughputModel::fit(simulated(truth, jitter));
      EXPECT_NEAR(fit.batch_base / truth.batch_base, 1, slack);
      EXPECT_NEAR(fit.per_sample / truth.per_sample, 1, slack);
      EXPECT_NEAR(fit.sync_base / truth.sync_base, 1, slack);
      EXPECT_NEAR(fit.per_replica / truth.per_replica, 1, slack);
      EXPECT_NEAR(fit.overlap / truth.overlap, 1, 2 * slack);
    }
  }
}

TEST(ThroughputModel, PredictsOtherBatchCountsFromOneWorkload) {
  const ThroughputModel fit = ThroughputModel::fit(std::vector<Timing>{{{4, 4, 100}, 3, 2}});
  EXPECT_NEAR(fit.update_seconds({4, 3, 100}), 3, 0.01);
  EXPECT_NEAR(fit.update_seconds({4, 13, 100}), 6, 0.01);
  EXPECT_NEAR(fit.update_seconds({1, 2, 100}), 2, 0.01);
}

/// With a noise of v base batches, A batches in a row and an exchange of s batches' time, goodput
/// goes as A / ((v + 4 A) (A + s)) on four replicas. That peaks at A = sqrt(v s / 4).
TEST(Goodput, IsBestAtItsClosedFormAndWorthASwitchOnlyAboveFivePercent) {
  const auto choice = [](double noise, double sync, int current, int most = 256) {
    return best_batch_count({.base_batches = 1, .max_batches = most}, {1, 0, sync, 0, 1},
                            {.signal = 1, .variance = noise, .base_samples = 1, .weight = 1},
                            {4, current, 1});
  };
  EXPECT_EQ(choice(100, 4, 1).batches, 4 * 10);
  EXPECT_EQ(choice(100, 4, 1).predicted_seconds, 10 + 4);
  EXPECT_EQ(choice(100, 4, 32).batches, 32);
  EXPECT_EQ(choice(100, 4, 256).batches, 4 * 10);
  EXPECT_EQ(choice(100, 4, 1, /*most=*/18).batches, 16);
  EXPECT_EQ(choice(100, 4, 64, /*most=*/16).batches, 16);
  EXPECT_EQ(choice(100, 0, 1).batches, 4);
  EXPECT_EQ(choice(0, 4, 64).batches, 1);
}

}  // namespace
}  // namespace lockstep::test

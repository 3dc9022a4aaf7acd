#include "lockstep/schedule.hpp"

#include <cmath>

#include "lockstep/random.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

TEST(Schedule, NoamFollowsThePapersFormula) {
  for (const double t : {1, 10, 3999, 4000, 4001, 100'000}) {
    const double expected =
        std::pow(512, -0.5) * std::min(std::pow(t, -0.5), t * std::pow(4000, -1.5));
    EXPECT_NEAR(schedule::noam(512, 4000)(std::llround(t)) / expected, 1, 1e-12);
  }
}

TEST(Schedule, InverseSquareRootPeaksAtOne) {
  const Schedule curve = schedule::inverse_sqrt(100);
  EXPECT_DOUBLE_EQ(curve(1), 0.01);
  EXPECT_DOUBLE_EQ(curve(100), 1);
  EXPECT_DOUBLE_EQ(curve(400), 0.5);
  EXPECT_DOUBLE_EQ(schedule::inverse_sqrt(0)(4), 0.5);
}

TEST(Schedule, CosineFallsToItsFloorAndStays) {
  const Schedule curve = schedule::cosine(10, 40, 0.2);
  EXPECT_DOUBLE_EQ(curve(5), 0.5);
  EXPECT_DOUBLE_EQ(curve(10), 1);
  EXPECT_DOUBLE_EQ(curve(20), 0.8);
  EXPECT_DOUBLE_EQ(curve(40), 0.2);
  EXPECT_DOUBLE_EQ(curve(70), 0.2);
  EXPECT_THAT([] { schedule::cosine(10, 10); }, fails_with<UsageError>("ends at step 10"));
}

TEST(Schedule, ConstantWarmsUpOnlyIfAsked) {
  EXPECT_EQ(schedule::constant()(1), 1);
  EXPECT_EQ(schedule::constant(4)(1), 0.25);
  EXPECT_EQ(schedule::constant(4)(9), 1);
}

TEST(RandomKey, GivesThePublishedOutputsOfSplitMix64) {
  EXPECT_EQ(RandomKey{0}.child(0).bits, 0xe220a8397b1dcdaf);
  EXPECT_EQ(RandomKey{0}.child(1).bits, 0x6e789e6aa1b965f4);
}

}  // namespace
}  // namespace lockstep::test

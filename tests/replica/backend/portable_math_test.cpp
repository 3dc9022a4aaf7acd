#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "lockstep/portable.hpp"
#include "lockstep/random.hpp"

namespace lockstep::test {
namespace {

/// One function's results, beside the C library's in `long double`.
class Accuracy {
 public:
  /// Calls `sample` with 20,000 keys.
  explicit Accuracy(const std::function<std::pair<double, long double>(RandomKey)>& sample) {
    for (int i = 0; i < 20'000; ++i) {
      const auto [ours, exact] = sample(RandomKey{5}.child(i));
      const double size = std::abs(static_cast<double>(exact));
      const long double units = std::abs(ours - exact) / (std::nextafter(size, HUGE_VAL) - size);
      if (!(units <= worst_units)) worst_units = std::isnan(units) ? HUGE_VALL : units;
      bits = RandomKey{bits}.child(std::bit_cast<std::uint64_t>(ours)).bits;
    }
  }

  long double worst_units = 0;  ///< In the last place.
  std::uint64_t bits = 0;       ///< A hash of all results.
};

double drawn_between(RandomKey key, double low, double high) {
  return low + (high - low) * static_cast<double>(key.bits >> 11) * 0x1p-53;
}

/// Half of them are near 1, and the others anywhere from the subnormal numbers up.
double drawn_positive(RandomKey key) {
  if (key.bits % 2 == 0) return drawn_between(key, 0.5, 2);
  return std::bit_cast<double>(key.bits % 0x7ff0'0000'0000'0000);
}

/// Half of them are next to a multiple of pi/2, where the most digits cancel.
double drawn_angle(RandomKey key) {
  const double angle =
      std::ldexp(drawn_between(key, -1, 1), static_cast<int>(key.child(0).bits % 55) - 10);
  return key.bits % 2 == 0 ? angle : std::round(angle) * (std::numbers::pi / 2);
}

TEST(PortableMath, ExpIsAccurateAndKeepsItsBits) {
  const Accuracy found([](RandomKey key) {
    const double x = drawn_between(key, -746, 709);
    return std::pair(portable::exp(x), ::expl(x));
  });
  EXPECT_LT(found.worst_units, 1);
  EXPECT_EQ(found.bits, 0xbdacd0080be1f699U);
}

TEST(PortableMath, LogIsAccurateAndKeepsItsBits) {
  const Accuracy found([](RandomKey key) {
    const double x = drawn_positive(key);
    return std::pair(portable::log(x), ::logl(x));
  });
  EXPECT_LT(found.worst_units, 1);
  EXPECT_EQ(found.bits, 0x744889225003828aU);
}

TEST(PortableMath, PowIsAccurateAndKeepsItsBits) {
  const Accuracy found([](RandomKey key) {
    const double x = drawn_positive(key);
    const double y = drawn_between(key.child(1), -745, 709) / portable::log(x);
    return std::pair(portable::pow(x, y), ::powl(x, y));
  });
  EXPECT_LT(found.worst_units, 1);
  EXPECT_EQ(found.bits, 0x266e6a926bd6f902U);
}

TEST(PortableMath, SinIsAccurateAndKeepsItsBits) {
  const Accuracy found([](RandomKey key) {
    const double x = drawn_angle(key);
    return std::pair(portable::sin(x), ::sinl(x));
  });
  EXPECT_LT(found.worst_units, 1);
  EXPECT_EQ(found.bits, 0x8879080343e014c7U);
}

TEST(PortableMath, CosIsAccurateAndKeepsItsBits) {
  const Accuracy found([](RandomKey key) {
    const double x = drawn_angle(key);
    return std::pair(portable::cos(x), ::cosl(x));
  });
  EXPECT_LT(found.worst_units, 1);
  EXPECT_EQ(found.bits, 0x715405d3ed841dc8U);
}

/// The default length penalty of 1 divides by the length itself.
TEST(PortableMath, SmallPowersOfIntegersAreExact) {
  for (int i = 1; i < 2000; ++i) {
    ASSERT_EQ(portable::pow(i, 1), i);
    ASSERT_EQ(portable::pow(-i, 3), -1.0 * i * i * i);
    ASSERT_EQ(portable::pow(i * i, 0.5), i);
  }
}

TEST(PortableMath, TreatsSpecialValuesAsTheCLibraryDoes) {
  const auto bits_of = [](double value) {
    return std::bit_cast<std::uint64_t>(std::isnan(value) ? std::nan("") : value);
  };
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const std::array special{0.0, -0.0, HUGE_VAL, -HUGE_VAL, nan};
  for (const double x : special) {
    EXPECT_EQ(bits_of(portable::exp(x)), bits_of(std::exp(x))) << x;
    EXPECT_EQ(bits_of(portable::log(x)), bits_of(std::log(x))) << x;
    EXPECT_EQ(bits_of(portable::sin(x)), bits_of(std::sin(x))) << x;
    EXPECT_EQ(bits_of(portable::cos(x)), bits_of(std::cos(x))) << x;
    for (const double y :
         {0.0, -0.0, HUGE_VAL, -HUGE_VAL, nan, 1.0, -1.0, 0.5, -0.5, 2.0, -3.0, 1e308}) {
      EXPECT_EQ(bits_of(portable::pow(x, y)), bits_of(std::pow(x, y))) << x << ' ' << y;
      EXPECT_EQ(bits_of(portable::pow(y, x)), bits_of(std::pow(y, x))) << y << ' ' << x;
    }
  }
  EXPECT_EQ(portable::exp(709.8), HUGE_VAL);
  EXPECT_EQ(portable::pow(0.9, 1e308), 0);
  EXPECT_TRUE(std::isnan(portable::log(-1)));
  EXPECT_TRUE(std::isnan(portable::pow(-2, 0.5)));
  EXPECT_TRUE(std::isnan(portable::sin(0x1p46)));
}

}  // namespace
}  // namespace lockstep::test

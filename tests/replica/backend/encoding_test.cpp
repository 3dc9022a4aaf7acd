#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "replica/backend/cpu/kernels.hpp"

namespace lockstep::test {
namespace {

using replica::Encoding;

struct HalfFormat {
  Encoding encoding;
  int mantissa_bits;
  int bias;

  [[nodiscard]] int infinity() const { return 0x7fff >> mantissa_bits << mantissa_bits; }

  /// From IEEE 754's definition. It gives infinity's code the next power of two, as rounding does.
  [[nodiscard]] double value_of(int code) const {
    const int exponent = code >> mantissa_bits;
    const double fraction = std::ldexp(code % (1 << mantissa_bits), -mantissa_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  }

  [[nodiscard]] std::vector<float> decoded(std::vector<std::uint16_t> codes) const {
    return converted<float>(std::move(codes), encoding, Encoding::fp32);
  }

  [[nodiscard]] std::vector<std::uint16_t> encoded(std::vector<float> values) const {
    return converted<std::uint16_t>(std::move(values), Encoding::fp32, encoding);
  }

  template <class To, class From>
  static std::vector<To> converted(std::vector<From> input, Encoding from, Encoding to) {
    const std::size_t count = input.size();
    input.resize((count / replica::block_size + 1) * replica::block_size);
    std::vector<To> output(input.size());
    replica::cpu::blend({{{input.data(), 1, from}}, {output.data(), 1, to}, input.size()});
    output.resize(count);
    return output;
  }
};

class HalfPrecision : public testing::TestWithParam<HalfFormat> {};

TEST_P(HalfPrecision, HoldsEachValueAndRoundsToTheNearestOrTheEvenOne) {
  const HalfFormat& format = GetParam();
  std::vector<std::uint16_t> codes;
  std::vector<float> exact;
  std::vector<float> between;
  std::vector<std::uint16_t> rounded;
  for (int code = 0; code < format.infinity(); ++code) {
    const auto tie = static_cast<float>((format.value_of(code) + format.value_of(code + 1)) / 2);
    for (const auto& [sign, bit] : {std::pair(1.0F, 0), {-1.0F, 0x8000}}) {
      codes.push_back(static_cast<std::uint16_t>(bit | code));
      exact.push_back(sign * static_cast<float>(format.value_of(code)));
      for (const auto& [value, nearest] : {std::pair(std::nextafter(tie, 0.0F), code),
                                           {tie, code + code % 2},
                                           {std::nextafter(tie, HUGE_VALF), code + 1}}) {
        between.push_back(sign * value);
        rounded.push_back(static_cast<std::uint16_t>(bit | nearest));
      }
    }
  }
  EXPECT_TRUE(format.decoded(codes) == exact);
  EXPECT_TRUE(format.encoded(exact) == codes);
  EXPECT_TRUE(format.encoded(between) == rounded);
}

TEST_P(HalfPrecision, KeepsWhatIsNotFiniteSo) {
  const std::vector<float> back = GetParam().decoded(GetParam().encoded(
      {HUGE_VALF, -std::numeric_limits<float>::max(), replica::same_bits<float>(0x7fff'ffffU)}));
  EXPECT_EQ(back[0], HUGE_VALF);
  EXPECT_EQ(back[1], -HUGE_VALF);
  EXPECT_TRUE(std::isnan(back[2]));
}

INSTANTIATE_TEST_SUITE_P(Both, HalfPrecision,
                         testing::Values(HalfFormat{Encoding::fp16, 10, 15},
                                         HalfFormat{Encoding::bf16, 7, 127}),
                         [](const auto& each) { return each.index == 0 ? "Fp16" : "Bf16"; });

}  // namespace
}  // namespace lockstep::test

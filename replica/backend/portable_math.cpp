// This file needs nothing but the standard library, and -ffp-contract=off. Recorded fingerprints
// depend on every operation in it and on their order.

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>

#include "lockstep/portable.hpp"

namespace lockstep::portable {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// The sign of a NaN that an operation makes depends on the processor, so only this one is
/// returned.
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// A number of about 106 bits: `high`, and what rounding to it left out.
struct Wide {
  double high;
  double low = 0;
};

/// Knuth's two-sum.
constexpr Wide exact_sum(double a, double b) {
  const double sum = a + b;
  const double from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

/// Dekker's product, which multiplies halves of 26 bits.
constexpr Wide exact_product(double a, double b) {
  const auto halves = [](double value) {
    const double scaled = value * (0x1p27 + 1);
    const double high = scaled - (scaled - value);
    return Wide{high, value - high};
  };
  const Wide x = halves(a);
  const Wide y = halves(b);
  const double product = a * b;
  return {product,
          (((x.high * y.high - product) + x.high * y.low) + x.low * y.high) + x.low * y.low};
}

constexpr Wide operator+(Wide a, Wide b) {
  const Wide sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + (a.low + b.low));
}

constexpr Wide operator*(Wide a, Wide b) {
  const Wide product = exact_product(a.high, b.high);
  return exact_sum(product.high, product.low + (a.high * b.low + a.low * b.high));
}

constexpr Wide quotient(double a, Wide b) {
  const double first = a / b.high;
  return exact_sum(first, (Wide{a} + b * Wide{-first}).high / b.high);
}

/// For magnitudes below 2^51.
double nearest_integer(double x) { return (x + 0x1.8p52) - 0x1.8p52; }

bool is_integer(double x) { return std::trunc(x) == x; }

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

/// 1/n! for n = `first`, `first + stride` and so on. Up to 22! they are rounded only once.
template <std::size_t count>
constexpr std::array<double, count> inverse_factorials(int first, int stride) {
  std::array<double, count> terms{};
  double factorial = 1;
  int n = 1;
  for (std::size_t i = 0; i < count; ++i) {
    while (n < first + stride * static_cast<int>(i)) factorial *= ++n;
    terms[i] = 1 / factorial;
  }
  return terms;
}

/// 1/`first`, 1/(`first` + 2) and so on.
template <std::size_t count>
constexpr std::array<double, count> inverse_odd_numbers(double first) {
  std::array<double, count> terms{};
  for (std::size_t i = 0; i < count; ++i) terms[i] = 1 / (first + 2 * static_cast<double>(i));
  return terms;
}

/// By Horner's rule. The constant term comes first.
template <std::size_t count>
double polynomial(const std::array<double, count>& terms, double x) {
  double sum = terms.back();
  for (std::size_t i = count - 1; i-- > 0;) sum = sum * x + terms[i];
  return sum;
}

/// The first part has 32 bits, so that its product with an exponent is exact.
constexpr double ln2_head = 0x1.62e42feep-1;  // NOLINT(modernize-use-std-numbers): it is cut short.
constexpr double ln2_tail = 0x1.a39ef35793c76p-33;

/// Beyond this, exp is 0 or infinite.
constexpr double exp_limit = 746;

/// exp(x) = 2^k exp(r), where |r| is at most half of log 2.
double exp_within_limit(Wide x) {
  static constexpr auto terms = inverse_factorials<13>(2, 1);
  const double k = nearest_integer(x.high * std::numbers::log2e);
  const Wide r = exact_sum(x.high - k * ln2_head, x.low - k * ln2_tail);
  const Wide head = exact_sum(1, r.high);
  const double tail = r.high * r.high * polynomial(terms, r.high) + r.low * head.high;
  const double unscaled = head.high + (head.low + tail);
  // In two steps, since 2^k itself may be out of range.
  const int half = static_cast<int>(k) / 2;
  return unscaled * power_of_two(half) * power_of_two(static_cast<int>(k) - half);
}

/// A positive, finite number as `mantissa` times 2^`exponent`, with the mantissa as near 1 as it
/// can be.
struct Factors {
  double mantissa;
  double exponent;
};

Factors factors_of(double x) {
  const int shift = x < std::numeric_limits<double>::min() ? 54 : 0;
  const auto bits = std::bit_cast<std::uint64_t>(x * power_of_two(shift));
  const double exponent = static_cast<int>(bits >> 52) - 1023 - shift;
  const auto mantissa = std::bit_cast<double>((bits & 0x000fffffffffffff) | 0x3ff0000000000000);
  if (mantissa > std::numbers::sqrt2) return {mantissa / 2, exponent + 1};
  return {mantissa, exponent};
}

/// The series of `log`, to the 64 bits that `pow` needs because exp magnifies the error.
Wide wide_log(double x) {
  static constexpr Wide third = quotient(1, {3});
  static constexpr Wide fifth = quotient(1, {5});
  static constexpr auto terms = inverse_odd_numbers<11>(7);
  const auto [mantissa, exponent] = factors_of(x);
  const Wide s = quotient(mantissa - 1, exact_sum(mantissa, 1));
  const Wide z = s * s;
  const Wide series = Wide{1} + z * (third + z * (fifth + z * Wide{polynomial(terms, z.high)}));
  return (Wide{exponent * ln2_head} + exact_product(exponent, ln2_tail)) + Wide{2} * s * series;
}

/// For an `x` that is not negative, and no NaN.
double pow_of_magnitude(double x, double y) {
  if (x == 1) return 1;
  const double extreme = (x > 1) == (y > 0) ? infinity : 0;
  if (x == 0 || std::isinf(x)) return extreme;
  const Wide logarithm = wide_log(x);
  if (std::abs(logarithm.high * y) > exp_limit) return extreme;
  return exp_within_limit(logarithm * Wide{y});
}

/// sin(x + `quarters` * pi/2).
double turned_sin(double x, int quarters) {
  static constexpr std::array half_pi{0x1.921fb54442d18p0, 0x1.1a62633145c07p-54,
                                      -0x1.f1976b7ed8fbcp-110};
  static constexpr auto sin_terms = inverse_factorials<8>(3, 2);
  static constexpr auto cos_terms = inverse_factorials<8>(4, 2);
  if (std::isnan(x) || std::abs(x) > 0x1p45) return not_a_number;

  const double k = nearest_integer(x * (2 * std::numbers::inv_pi));
  const Wide whole = exact_product(-k, half_pi[0]);
  const Wide r =
      exact_sum(x + whole.high, whole.low) + exact_product(-k, half_pi[1]) + Wide{-k * half_pi[2]};
  const std::uint64_t quadrant = static_cast<std::int64_t>(k) + quarters;

  const double z = r.high * r.high;
  double value = 0;
  if (quadrant % 2 == 0) {
    value = r.high + (r.low * (1 - z / 2) - r.high * z * polynomial(sin_terms, -z));
  } else {
    const Wide head = exact_sum(1, -z / 2);
    value = head.high + (head.low + (z * z * polynomial(cos_terms, -z) - r.low * r.high));
  }
  return quadrant % 4 < 2 ? value : -value;
}

}  // namespace

double exp(double x) {
  if (std::isnan(x)) return not_a_number;
  if (std::abs(x) > exp_limit) return x > 0 ? infinity : 0;
  return exp_within_limit({x});
}

double log(double x) {
  static constexpr auto terms = inverse_odd_numbers<10>(3);
  if (std::isnan(x) || x < 0) return not_a_number;
  if (x == 0) return -infinity;
  if (std::isinf(x)) return infinity;
  // log(1 + f) = 2 (s + s^3/3 + s^5/5 + ...) for s = f / (2 + f), and 2s = f - sf.
  const auto [mantissa, exponent] = factors_of(x);
  const double f = mantissa - 1;
  const double s = f / (2 + f);
  const double z = s * s;
  const Wide head = exact_sum(exponent * ln2_head, f);
  return head.high + (head.low + (exponent * ln2_tail - s * (f - 2 * z * polynomial(terms, z))));
}

double pow(double x, double y) {
  if (y == 0 || x == 1) return 1;
  if (std::isnan(x) || std::isnan(y)) return not_a_number;
  if (x < 0 && std::isfinite(x) && !is_integer(y)) return not_a_number;
  const double magnitude = pow_of_magnitude(std::abs(x), y);
  const bool odd = is_integer(y) && !is_integer(y / 2);
  return std::signbit(x) && odd ? -magnitude : magnitude;
}

double sin(double x) { return x == 0 ? x : turned_sin(x, 0); }

double cos(double x) { return turned_sin(x, 1); }

}  // namespace lockstep::portable

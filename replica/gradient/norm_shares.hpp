#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace lockstep::replica {

/// A sum of numbers that are not negative, whose bits do not depend on the order or on who has
/// added which. It cuts each to 32 significant bits, and adds those as integers, an exponent at a
/// time.
struct ExactSum {
  void add(std::span<const double> values, double scale) {
    for (const double value : values) {
      const auto bits = std::bit_cast<std::uint64_t>(value * scale);
      const auto exponent = static_cast<int>(bits >> 52 & 0x7ff);
      if (exponent > 0) digits[exponent] += (bits >> 21 & 0x7fff'ffff) | 0x8000'0000;
    }
  }

  ExactSum& operator+=(const ExactSum& other) {
    for (const auto& [exponent, sum] : other.digits) digits[exponent] += sum;
    return *this;
  }

  /// Infinite if any number was not finite.
  [[nodiscard]] double value() const {
    double total = 0;
    for (const auto& [exponent, sum] : digits) {
      total += std::ldexp(static_cast<double>(sum), exponent - 1023 - 31);
    }
    return total;
  }

  std::map<int, std::uint64_t> digits;  ///< By biased exponent.
};

/// One rank's part of what `GradientNorms` are made of. The ranks' parts add up.
struct NormShares {
  struct Batch {
    std::int64_t samples = 0;
    ExactSum squared_norm;  ///< Of its summed gradient.
  };

  std::vector<Batch> batches;
  ExactSum total;
  bool preconditioned = false;
};

}  // namespace lockstep::replica

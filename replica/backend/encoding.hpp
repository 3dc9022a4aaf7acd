#pragma once

#include <cstdint>
#include <cstring>

#include "replica/backend/arithmetic.hpp"

/// Numbers as they travel, and the arithmetic of the kernel that reads and writes them. The
/// conversions have no branch that a vectorizer would balk at. nvcc reads this file as C++17.
namespace lockstep::replica {

enum class Encoding : std::uint8_t { fp32, fp16, bf16 };

constexpr std::size_t width_of(Encoding encoding) { return encoding == Encoding::fp32 ? 4 : 2; }

template <class To, class From>
LOCKSTEP_HOST_DEVICE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// Each of these three rounds to the nearest value, and a tie to the even one.
struct Fp32 {
  using Stored = float;
  LOCKSTEP_HOST_DEVICE static Stored encode(float value) { return value; }
  LOCKSTEP_HOST_DEVICE static float decode(Stored stored) { return stored; }
};

struct Bf16 {
  using Stored = std::uint16_t;

  LOCKSTEP_HOST_DEVICE static Stored encode(float value) {
    const auto bits = same_bits<std::uint32_t>(value);
    const bool nan = (bits & 0x7fff'ffff) > 0x7f80'0000;
    return static_cast<Stored>(nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }

  LOCKSTEP_HOST_DEVICE static float decode(Stored stored) {
    return same_bits<float>(std::uint32_t{stored} << 16);
  }
};

struct Fp16 {
  using Stored = std::uint16_t;

  /// The difference of the exponents' biases, in a float's exponent field.
  static constexpr std::uint32_t bias = (127 - 15) << 23;

  LOCKSTEP_HOST_DEVICE static Stored encode(float value) {
    const auto bits = same_bits<std::uint32_t>(value);
    const std::uint32_t size = bits & 0x7fff'ffff;
    // From 0.5 up, floats lie 2^-24 apart as the subnormals do. So this addition rounds for us.
    const auto subnormal = same_bits<std::uint32_t>(same_bits<float>(size) + 0.5F) - 0x3f00'0000;
    const std::uint32_t normal = (size - bias + 0xfff + (size >> 13 & 1)) >> 13;
    const std::uint32_t finite = size < bias + (1 << 23) ? subnormal : normal;
    const std::uint32_t beyond = size > 0x7f80'0000 ? 0x7e00 : 0x7c00;
    return static_cast<Stored>((bits >> 16 & 0x8000) |
                               (size < bias + (31 << 23) ? finite : beyond));
  }

  LOCKSTEP_HOST_DEVICE static float decode(Stored stored) {
    const std::int32_t size = stored & 0x7fff;
    const auto subnormal = same_bits<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
    const std::uint32_t normal = (size << 13) + (size < 0x7c00 ? bias : 2 * bias);
    return same_bits<float>((stored & 0x8000U) << 16 | (size < 0x400 ? subnormal : normal));
  }
};

/// Calls `function` with the one of those three that `encoding` names.
template <class Function>
LOCKSTEP_HOST_DEVICE void with_format(Encoding encoding, Function function) {
  if (encoding == Encoding::fp32) {
    function(Fp32{});
  } else if (encoding == Encoding::fp16) {
    function(Fp16{});
  } else {
    function(Bf16{});
  }
}

/// An array that goes into a `Blend`.
struct Operand {
  const void* values;
  double weight = 1;
  Encoding encoding = Encoding::fp32;

  template <class Format>
  LOCKSTEP_HOST_DEVICE double term(Format /*format*/, std::size_t i) const {
    return weight * Format::decode(static_cast<const typename Format::Stored*>(values)[i]);
  }
};

/// The array that comes out of one.
struct BlendOutput {
  void* values;
  double scale = 1;
  Encoding encoding = Encoding::fp32;

  template <class Format>
  LOCKSTEP_HOST_DEVICE void store(Format /*format*/, std::size_t i, double sum) const {
    static_cast<typename Format::Stored*>(values)[i] =
        Format::encode(static_cast<float>(sum * scale));
  }
};

/// Unlike 0, it leaves the sign of a zero that is added to it.
inline constexpr double empty_sum = -0.0;

}  // namespace lockstep::replica

#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif

namespace lockstep::transformer {

/// Which elements dropout keeps. That is a pure function of a key and the element's index, so the
/// backward pass computes the mask again instead of storing it.
struct DropoutMask {
  /// Keeps all.
  DropoutMask() = default;
  DropoutMask(double rate, std::uint64_t key_bits)
      : first_key(static_cast<std::uint32_t>(key_bits)),
        second_key(static_cast<std::uint32_t>(key_bits >> 32)),
        threshold(static_cast<std::uint32_t>(rate * 0x1p32)),
        scale(static_cast<float>(1 / (1 - rate))) {}

  /// One round of a keyed 32-bit mixer. The multipliers come from Wellons's hash prospector.
  static constexpr std::uint32_t first_multiplier = 0x21f0aaad;
  static constexpr std::uint32_t second_multiplier = 0x735a2d97;
  LOCKSTEP_HOST_DEVICE static constexpr std::uint32_t mix(std::uint32_t word,
                                                          std::uint32_t round_key) {
    word ^= round_key;
    word = (word ^ (word >> 16)) * first_multiplier;
    word = (word ^ (word >> 15)) * second_multiplier;
    return word ^ (word >> 15);
  }

  [[nodiscard]] LOCKSTEP_HOST_DEVICE constexpr float factor(std::uint32_t index) const {
    return mix(mix(index, first_key), second_key) >= threshold ? scale : 0.0F;
  }

  [[nodiscard]] constexpr double rate() const { return threshold * 0x1p-32; }

  std::uint32_t first_key = 0;
  std::uint32_t second_key = 0;
  std::uint32_t threshold = 0;  ///< Out of 2^32, how many values drop an element.
  float scale = 1;              ///< What a kept element is multiplied by.
};

/// Attention's weight of a query for a key has the index (query * heads + head) * this + key, where
/// the query is a row of the batch and the key a place in the sentence.
inline constexpr std::uint32_t attention_mask_stride = 1024;

}  // namespace lockstep::transformer

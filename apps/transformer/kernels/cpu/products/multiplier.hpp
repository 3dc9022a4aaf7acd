#pragma once

#include <c10/core/ScalarType.h>

#include <memory>

#include "apps/transformer/kernels/cpu/simd/product.hpp"

namespace lockstep::transformer::cpu {

/// A copy of the right side of products, in the form that they read fastest.
class Factor {
 public:
  virtual ~Factor() = default;

  /// a * this, on the calling thread. Several threads may call it at once.
  virtual void multiply(const simd::Matrix& a, const simd::Output& output) const = 0;
};

/// A way to multiply matrices of floats.
class Multiplier {
 public:
  virtual ~Multiplier() = default;

  /// On all of ATen's threads.
  [[nodiscard]] virtual std::shared_ptr<const Factor> prepare(const simd::Matrix& b) const = 0;

  /// How many rows of the left side to give a factor at once.
  [[nodiscard]] virtual std::int64_t band_rows() const = 0;
};

/// In 32 bits, with the same bits on any processor.
std::unique_ptr<Multiplier> portable_multiplier();

/// The same, after it has rounded both sides to a 16-bit type.
std::unique_ptr<Multiplier> rounding_multiplier(at::ScalarType type);

/// In bf16, by oneDNN, which uses AMX or AVX-512 BF16. Null if there is neither.
std::unique_ptr<Multiplier> native_bf16_multiplier();

/// Prepares each matrix only once, so those matrices must not change. It is for one thread.
std::unique_ptr<Multiplier> caching_multiplier(const Multiplier& inner);

}  // namespace lockstep::transformer::cpu

#pragma once

#include "apps/transformer/kernels/cpu/simd/matrix.hpp"

namespace lockstep::transformer::simd {

/// A product is fastest on a multiple of this many rows.
inline constexpr std::int64_t tile_rows = 6;

/// Where a product goes. Each element is one chain, `c = fma(a[k], b[k], c)` for rising k.
struct Output {
  Rows rows;
  /// What `c` starts as: the same rows, to add to them; a bias, with a stride of 0; or null, for 0.
  Rows start{};
  bool rectified = false;  ///< Whether a ReLU follows.
};

/// The right side of products, copied in the order that they read it. That order depends on the
/// instruction set.
struct Packed {
  /// How many floats `data` needs.
  [[nodiscard]] std::int64_t size() const { return rows * rounded_up(columns, piece_rows); }

  /// Threads may pack a matrix together, in pieces of this many of its stored rows.
  static constexpr std::int64_t piece_rows = 64;

  float* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

void pack(const Matrix& b, std::int64_t piece, const Packed& packed);

/// `a` has at least one column. It is read many times, so it should be a band that fits in cache.
void multiply(const Matrix& a, const Packed& b, const Output& output);

}  // namespace lockstep::transformer::simd

#pragma once

#include <cstdint>

/// The inner loops of the CPU's kernels, on bare memory and on the calling thread. Highway compiles
/// each for several instruction sets and picks one at run time. All give the same bits, by the
/// rules in docs/portability.md.
namespace lockstep::transformer::simd {

/// The rows, or the columns, from `begin` to `end`.
struct Band {
  [[nodiscard]] std::int64_t size() const { return end - begin; }

  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// A matrix whose rows are dense but may lie apart.
struct Rows {
  [[nodiscard]] float* operator[](std::int64_t row) const { return data + row * stride; }

  /// Null rows stay null.
  [[nodiscard]] Rows from(std::int64_t row, std::int64_t column = 0) const {
    return data != nullptr ? Rows{(*this)[row] + column, stride} : Rows{};
  }

  float* data = nullptr;
  std::int64_t stride = 0;
};

/// A side of a product: the rows in memory, or their transpose.
struct Matrix {
  [[nodiscard]] Matrix t() const { return {stored, columns, rows, !transposed}; }
  [[nodiscard]] std::int64_t stored_rows() const { return transposed ? columns : rows; }
  [[nodiscard]] std::int64_t stored_columns() const { return transposed ? rows : columns; }

  [[nodiscard]] Matrix rows_in(Band band) const {
    return {transposed ? stored.from(0, band.begin) : stored.from(band.begin), band.size(), columns,
            transposed};
  }

  Rows stored;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool transposed = false;
};

constexpr std::int64_t rounded_up(std::int64_t count, std::int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

}  // namespace lockstep::transformer::simd

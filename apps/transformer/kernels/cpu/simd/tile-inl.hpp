// Highway's guard, which lets this file in once for each instruction set.
#if defined(LOCKSTEP_SIMD_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_SIMD_TILE_INL
#undef LOCKSTEP_SIMD_TILE_INL
#else
#define LOCKSTEP_SIMD_TILE_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "apps/transformer/kernels/cpu/simd/arithmetic-inl.hpp"
#include "apps/transformer/kernels/cpu/simd/matrix.hpp"

// What all matrix products are made of.
HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
inline constexpr std::int64_t lanes_of = hn::MaxLanes(D());

/// Highway's `MulAdd` rounds twice on a target without the instruction.
template <class D>
HWY_INLINE hn::Vec<D> fused(D d, hn::Vec<D> a, hn::Vec<D> b, hn::Vec<D> c) {
  if constexpr (HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128 ||
                (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2)) {
    std::array<std::array<float, lanes_of<D>>, 3> lanes{};
    hn::StoreU(a, d, lanes[0].data());
    hn::StoreU(b, d, lanes[1].data());
    hn::StoreU(c, d, lanes[2].data());
#pragma omp simd
    for (int i = 0; i < lanes_of<D>; ++i)
      lanes[2][i] = fused(lanes[0][i], lanes[1][i], lanes[2][i]);
    return hn::LoadU(d, lanes[2].data());
  } else {
    return hn::MulAdd(a, b, c);
  }
}

/// The left side of a product. It is read an element at a time, so any layout will do.
struct Strided {
  const float* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

HWY_INLINE Strided plain(Rows rows) { return {rows.data, rows.stride, 1}; }
HWY_INLINE Strided transposed(Rows rows) { return {rows.data, 1, rows.stride}; }

/// A part of a product's result that fits in registers. Each element is one chain of fused
/// multiply-adds. A tile that reaches past the last of its `rows` does that row again.
template <class D, int Height, int Vectors>
class Tile {
 public:
  static constexpr std::int64_t height = Height;
  static constexpr std::int64_t width = Vectors * lanes_of<D>;

  HWY_INLINE explicit Tile(Band rows) : rows_(rows) {
    for_each([&](auto& sum, int /*row*/, std::int64_t /*column*/)
                 HWY_ATTR { sum = hn::Zero(D()); });
  }

  HWY_INLINE void load(Rows start) {
    for_each([&](auto& sum, int row, std::int64_t column)
                 HWY_ATTR { sum = hn::LoadU(D(), start[place_of(row)] + column); });
  }

  /// Calls `meanwhile(k)` at each step.
  template <class Meanwhile>
  HWY_INLINE void add_product(Strided left, Rows right, std::int64_t depth, Meanwhile meanwhile) {
    std::array<const float*, Height> rows{};
    HWY_UNROLL(8)
    for (int i = 0; i < Height; ++i) rows[i] = left.data + place_of(i) * left.row_stride;
    HWY_UNROLL(4)
    for (std::int64_t k = 0; k < depth; ++k) {
      for_each([&](auto& sum, int row, std::int64_t column) HWY_ATTR {
        sum = fused(D(), hn::Set(D(), rows[row][k * left.column_stride]),
                    hn::LoadU(D(), right[k] + column), sum);
      });
      meanwhile(k);
    }
  }

  /// A NaN is not less than zero, and so passes.
  HWY_INLINE void rectify() {
    for_each([&](auto& sum, int /*row*/, std::int64_t /*column*/)
                 HWY_ATTR { sum = hn::IfThenZeroElse(hn::Lt(sum, hn::Zero(D())), sum); });
  }

  HWY_INLINE void store(Rows output) {
    for_each([&](auto& sum, int row, std::int64_t column)
                 HWY_ATTR { hn::StoreU(sum, D(), output[place_of(row)] + column); });
  }

 private:
  [[nodiscard]] HWY_INLINE std::int64_t place_of(int row) const {
    return std::min(rows_.begin + row, rows_.end - 1);
  }

  template <class Visit>
  HWY_INLINE void for_each(Visit visit) {
    HWY_UNROLL(8)
    for (int row = 0; row < Height; ++row) {
      HWY_UNROLL(4)
      for (int i = 0; i < Vectors; ++i) visit(sums_[row][i], row, i * lanes_of<D>);
    }
  }

  Band rows_;
  // The constructor of a `std::array` is not compiled for this target, so it could not make
  // vectors.
  hn::Vec<D> sums_[Height][Vectors];  // NOLINT(modernize-avoid-c-arrays)
};

#if HWY_TARGET != HWY_SCALAR
/// Four elements of each fourth row, side by side.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* const* rows, std::int64_t column) {
  if constexpr (lanes_of<D> == 4) {
    return hn::LoadU(d, rows[0] + column);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, rows + lanes_of<D> / 2, column),
                       load_quads(half, rows, column));
  }
}
#endif

/// Writes a row of `input` into each of a vector's worth of columns of `output`. The last of `rows`
/// stands for any that are missing.
template <class D>
HWY_INLINE void transpose([[maybe_unused]] D d, Rows input, Band rows, std::int64_t width,
                          Rows output) {
  std::array<const float*, lanes_of<D>> from{};
  for (int i = 0; i < lanes_of<D>; ++i) from[i] = input[std::min(rows.begin + i, rows.end - 1)];
  std::int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; k + 4 <= width; k += 4) {
    const auto load = [&](int row) HWY_ATTR { return load_quads(d, &from[row], k); };
    const auto even_low = hn::InterleaveLower(d, load(0), load(2));
    const auto even_high = hn::InterleaveUpper(d, load(0), load(2));
    const auto odd_low = hn::InterleaveLower(d, load(1), load(3));
    const auto odd_high = hn::InterleaveUpper(d, load(1), load(3));
    hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, output[k]);
    hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, output[k + 1]);
    hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, output[k + 2]);
    hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, output[k + 3]);
  }
#endif
  for (; k < width; ++k) {
    for (int i = 0; i < lanes_of<D>; ++i) output[k][i] = from[i][k];
  }
}

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#include "apps/transformer/kernels/cpu/simd/product.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "apps/transformer/kernels/cpu/simd/product.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "apps/transformer/kernels/cpu/simd/tile-inl.hpp"

// The right side is cut into blocks of rows, and each block into panels as wide as a tile. A panel
// stays in the nearest cache while the tiles of the left side pass over it. No size here changes a
// result: between blocks a chain is only stored and loaded again.
HWY_BEFORE_NAMESPACE();
namespace lockstep::transformer::simd::HWY_NAMESPACE {

using Tag = hn::ScalableTag<float>;
constexpr bool has_32_registers = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3);
using ProductTile = Tile<Tag, tile_rows, has_32_registers ? 4 : 2>;
constexpr std::int64_t panel_width = ProductTile::width;
constexpr std::int64_t block_depth = 256;
constexpr std::int64_t line = 64 / sizeof(float);
/// How many rows a copy reads side by side, while it asks for as many below them.
constexpr std::int64_t streams = 8;
static_assert(Packed::piece_rows % panel_width == 0 && block_depth % Packed::piece_rows == 0);

/// The panel that begins at `column`, from `row` to the end of that row's block.
HWY_INLINE Rows panel_at(const Packed& b, std::int64_t row, std::int64_t column) {
  const std::int64_t first = row / block_depth * block_depth;
  const std::int64_t depth = std::min(block_depth, b.rows - first);
  const Rows panel{b.data + first * rounded_up(b.columns, panel_width) + column * depth,
                   panel_width};
  return panel.from(row - first);
}

/// The last panel is filled up with zeros.
void pack_rows(const Matrix& b, Band rows, const Packed& packed) {
  for (std::int64_t first = rows.begin; first < rows.end; first += streams) {
    const std::int64_t count = std::min(streams, rows.end - first);
    for (std::int64_t column = 0; column < b.columns; column += panel_width) {
      const Rows from = b.stored.from(first, column);
      const Rows to = panel_at(packed, first, column);
      const std::int64_t width = b.columns - column;
      for (std::int64_t k = 0; k < count; ++k) {
        for (std::int64_t i = 0; i < panel_width; i += line)
          __builtin_prefetch(from[k + streams] + i);
        if (width >= panel_width) {
#pragma omp simd
          for (std::int64_t i = 0; i < panel_width; ++i) to[k][i] = from[k][i];
        } else {
          std::fill(std::copy_n(from[k], width, to[k]), to[k + 1], 0.0F);
        }
      }
    }
  }
}

/// The last panel is filled up with the last column.
void pack_columns(const Matrix& b, Band columns, const Packed& packed) {
  const std::int64_t end = rounded_up(columns.end, panel_width);
  for (std::int64_t column = columns.begin; column < end; column += lanes_of<Tag>) {
    const std::int64_t lane = column % panel_width;
    for (std::int64_t k = 0; k < b.rows; k += block_depth) {
      transpose(Tag(), b.stored.from(0, k), {column, columns.end},
                std::min(block_depth, b.rows - k),
                panel_at(packed, k, column - lane).from(0, lane));
    }
  }
}

void pack_piece(const Matrix& b, std::int64_t piece, const Packed& packed) {
  const std::int64_t first = piece * Packed::piece_rows;
  const std::int64_t end = first + Packed::piece_rows;
  if (b.transposed) {
    pack_columns(b, {first, std::min(end, b.columns)}, packed);
  } else {
    pack_rows(b, {first, std::min(end, b.rows)}, packed);
  }
}

/// Copies a transposed left side so that each tile lies in one stretch of memory. Otherwise every
/// step of a chain would read another cache line. The copy is valid until this thread's next call.
Rows gather_tiles(const Rows stored, std::int64_t rows, std::int64_t depth) {
  // Eight floats take one move, and six take two. The surplus is overwritten or lands in a gap.
  constexpr std::int64_t moved = 8;
  const std::int64_t stride = rounded_up(depth * tile_rows + moved, line);
  thread_local std::vector<float> memory;
  memory.resize(std::max<std::size_t>(memory.size(), (rows / tile_rows + 1) * stride));
  const Rows tiles{memory.data(), stride};
  for (std::int64_t first = 0; first < depth; first += streams) {
    const std::int64_t end = std::min(first + streams, depth);
    for (std::int64_t row = 0; row < rows; row += tile_rows) {
      const Rows from = stored.from(0, row);
      const Rows to{tiles[row / tile_rows], tile_rows};
      for (std::int64_t k = first; k < end && row + moved <= rows; ++k) {
        __builtin_prefetch(from[k + streams], 0, 2);
        std::memcpy(to[k], from[k], moved * sizeof(float));
      }
      for (std::int64_t k = first; k < end && row + moved > rows; ++k) {
        for (int i = 0; i < tile_rows; ++i)
          to[k][i] = from[k][std::min<std::int64_t>(i, rows - row - 1)];
      }
    }
  }
  return tiles;
}

/// Some columns of the left side.
class LeftBlock {
 public:
  LeftBlock(const Matrix& a, Band columns)
      : rows_(a.rows),
        depth_(columns.size()),
        transposed_(a.transposed),
        stored_(transposed_ ? gather_tiles(a.stored.from(columns.begin), rows_, depth_)
                            : a.stored.from(0, columns.begin)) {}

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] std::int64_t depth() const { return depth_; }

  [[nodiscard]] Strided tile_at(std::int64_t row) const {
    return transposed_ ? Strided{stored_[row / tile_rows], 1, tile_rows} : plain(stored_.from(row));
  }

 private:
  std::int64_t rows_;
  std::int64_t depth_;
  bool transposed_;
  Rows stored_;
};

HWY_INLINE void prefetch_tile(Rows rows) {
  HWY_UNROLL(8)
  for (std::int64_t row = 0; row < tile_rows; ++row) {
    for (std::int64_t i = 0; i < panel_width; i += line) __builtin_prefetch(rows[row] + i);
  }
}

/// Each tile asks for the next one's output, and for its share of the next panel. A prefetch past
/// the end of an array does no harm.
HWY_NOINLINE void multiply_panel(const LeftBlock& a, const Rows panel, const Output& output) {
  const std::int64_t tiles = rounded_up(a.rows(), tile_rows) / tile_rows;
  const std::int64_t share = std::min(line, rounded_up(panel_width, tiles) / tiles);
  const float* ahead = panel[a.depth()];
  for (std::int64_t row = 0; row < a.rows(); row += tile_rows) {
    ProductTile tile({0, a.rows() - row});
    if (output.start.data != nullptr) tile.load(output.start.from(row));
    prefetch_tile(row + tile_rows < a.rows() ? output.rows.from(row + tile_rows)
                                             : output.rows.from(0, panel_width));
    tile.add_product(a.tile_at(row), {panel.data, panel_width}, a.depth(),
                     [&](std::int64_t /*k*/) HWY_ATTR {
                       __builtin_prefetch(ahead, 0, 2);
                       ahead += share;
                     });
    if (output.rectified) tile.rectify();
    tile.store(output.rows.from(row));
  }
}

/// For the columns past the last whole panel, by way of a copy that is wide enough.
void multiply_edge(const LeftBlock& a, const Rows panel, const Output& output, std::int64_t width) {
  std::vector<float> memory(a.rows() * panel_width);
  const Rows wide{memory.data(), panel_width};
  for (std::int64_t row = 0; row < a.rows() && output.start.data != nullptr; ++row) {
    std::copy_n(output.start[row], width, wide[row]);
  }
  multiply_panel(a, panel, {wide, wide, output.rectified});
  for (std::int64_t row = 0; row < a.rows(); ++row) std::copy_n(wide[row], width, output.rows[row]);
}

void multiply_band(const Matrix& a, const Packed& b, const Output& output) {
  for (std::int64_t k = 0; k < b.rows; k += block_depth) {
    const std::int64_t end = std::min(k + block_depth, b.rows);
    const LeftBlock block(a, {k, end});
    const Rows start = k == 0 ? output.start : output.rows;
    for (std::int64_t column = 0; column < b.columns; column += panel_width) {
      const Output part{output.rows.from(0, column), start.from(0, column),
                        output.rectified && end == b.rows};
      if (column + panel_width <= b.columns) {
        multiply_panel(block, panel_at(b, k, column), part);
      } else {
        multiply_edge(block, panel_at(b, k, column), part, b.columns - column);
      }
    }
  }
}

}  // namespace lockstep::transformer::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::transformer::simd {

HWY_EXPORT(pack_piece);
HWY_EXPORT(multiply_band);

void pack(const Matrix& b, std::int64_t piece, const Packed& packed) {
  HWY_DYNAMIC_DISPATCH(pack_piece)(b, piece, packed);
}

void multiply(const Matrix& a, const Packed& b, const Output& output) {
  if (a.rows > 0) HWY_DYNAMIC_DISPATCH(multiply_band)(a, b, output);
}

}  // namespace lockstep::transformer::simd
#endif

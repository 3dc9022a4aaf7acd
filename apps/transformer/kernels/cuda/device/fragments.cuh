#pragma once

#include "apps/transformer/kernels/cuda/device/attention_head.cuh"

/// Matrices of 16 rows in the registers of one warp, for the tensor cores.
///
/// They are made of 8 by 8 squares. Of each square, lane `l` holds the two elements in row `l / 4`
/// from column `2 * (l % 4)` on. A lane loads 16 bytes of a row at once and deals them out to four
/// squares, which permutes the columns. No product minds that, as long as all operands agree, and
/// storing undoes it. So nothing passes through shared memory.
namespace lockstep::transformer::cuda {

#ifdef __CUDACC__
/// The instruction mma.m16n8k16: `sums` are two squares, one above the other, `a` is four squares
/// by columns, and `b` two side by side. It adds a * b^T.
template <class T>
__device__ void mma(Floats<2>& upper, Floats<2>& lower, Pack<unsigned, 4> a, Pack<unsigned, 2> b) {
#if __CUDA_ARCH__ >= 800
#define LOCKSTEP_MMA(type)                                                       \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, __half>) {
    LOCKSTEP_MMA("f16");
  } else {
    LOCKSTEP_MMA("bf16");
  }
#undef LOCKSTEP_MMA
#else
  __trap();
#endif
}

/// The instruction that transposes a square.
__device__ inline unsigned movmatrix(unsigned square) {
#if __CUDA_ARCH__ >= 800
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(square));
#endif
  return square;
}
#else
template <class T>
void mma(Floats<2>& upper, Floats<2>& lower, Pack<unsigned, 4> a, Pack<unsigned, 2> b) {
  ::emulated_mma<T>(upper.at, lower.at, a.at, b.at);
}
inline unsigned movmatrix(unsigned square) { return ::emulated_movmatrix(square); }
#endif

/// In half precision, `Squares` wide. The first index is the upper or the lower eight rows.
template <class T, int Squares>
struct Operand {
  unsigned at[2][Squares];
};

template <int Squares>
struct Sums {
  Floats<2> at[2][Squares];
};

__device__ inline int lane() { return static_cast<int>(threadIdx.x) % warp_size; }

/// Where this lane's elements lie in a matrix whose columns are not permuted.
__device__ inline int lane_row(int half) { return 8 * half + lane() / 4; }
__device__ inline int lane_column(int square, int element) {
  return 8 * square + 2 * (lane() % 4) + element;
}

/// Calls `visit(half, first square, address)` for each 16 bytes that this lane has of the rows from
/// `top` on, as far as they lie in the slice.
template <int Squares, class T, class Visit>
__device__ void for_own_bytes(const Slice<T>& slice, int top, Visit visit) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int square = 0; square < Squares; square += 4) {
      const int row = top + lane_row(half);
      const int column = 8 * square + wide * (lane() % 4);
      if (row >= slice.rows || column >= slice.width) continue;
      visit(half, square, reinterpret_cast<uint4*>(slice[row] + column));
    }
  }
}

/// What lies outside the slice is zero.
template <int Squares, class T>
__device__ Operand<T, Squares> load_rows(const Slice<T>& slice, int top) {
  Operand<T, Squares> rows{};
  for_own_bytes<Squares>(slice, top, [&](int half, int square, const uint4* address) {
    const uint4 bytes = *address;
    unsigned* to = &rows.at[half][square];
    to[0] = bytes.x, to[1] = bytes.y, to[2] = bytes.z, to[3] = bytes.w;
  });
  return rows;
}

template <class T, int Squares>
__device__ Operand<T, Squares> rounded(const Sums<Squares>& sums) {
  Operand<T, Squares> rows;
#pragma unroll
  for (int i = 0; i < 2 * Squares; ++i) {
    const Floats<2>& pair = sums.at[i % 2][i / 2];
    if constexpr (std::is_same_v<T, __half>) {
      const __half2 both = __floats2half2_rn(pair[0], pair[1]);
      memcpy(&rows.at[i % 2][i / 2], static_cast<const void*>(&both), sizeof both);
    } else {
      const __nv_bfloat162 both = __floats2bfloat162_rn(pair[0], pair[1]);
      memcpy(&rows.at[i % 2][i / 2], static_cast<const void*>(&both), sizeof both);
    }
  }
  return rows;
}

template <class T, int Squares>
__device__ void store_rows(const Slice<T>& slice, int top, const Sums<Squares>& sums) {
  const Operand<T, Squares> rows = rounded<T>(sums);
  for_own_bytes<Squares>(slice, top, [&](int half, int square, uint4* address) {
    const unsigned* from = &rows.at[half][square];
    *address = {from[0], from[1], from[2], from[3]};
  });
}

template <class T>
__device__ Operand<T, 2> transposed(const Operand<T, 2>& m) {
  return {{{movmatrix(m.at[0][0]), movmatrix(m.at[1][0])},
           {movmatrix(m.at[0][1]), movmatrix(m.at[1][1])}}};
}

/// a * b^T: the dot product of each row of `a` with each of `b`.
template <class T, int Squares>
__device__ Sums<2> dots(const Operand<T, Squares>& a, const Operand<T, Squares>& b) {
  Sums<2> sums{};
#pragma unroll
  for (int i = 0; i < Squares; i += 2) {
    for (int half = 0; half < 2; ++half) {
      mma<T>(sums.at[0][half], sums.at[1][half],
             {{a.at[0][i], a.at[1][i], a.at[0][i + 1], a.at[1][i + 1]}},
             {{b.at[half][i], b.at[half][i + 1]}});
    }
  }
  return sums;
}

/// sums += weights * rows.
template <class T, int Squares>
__device__ void add_weighted(Sums<Squares>& sums, const Operand<T, 2>& weights,
                             const Operand<T, Squares>& rows) {
#pragma unroll
  for (int i = 0; i < Squares; ++i) {
    mma<T>(sums.at[0][i], sums.at[1][i],
           {{weights.at[0][0], weights.at[1][0], weights.at[0][1], weights.at[1][1]}},
           {{movmatrix(rows.at[0][i]), movmatrix(rows.at[1][i])}});
  }
}

/// The element of the diagonal that is in this lane's row.
__device__ inline float diagonal(const Sums<2>& m, int half) {
  const int row = lane_row(0);
  const Floats<2>& pair = m.at[half][half];
  return __shfl_sync(whole_warp, row % 2 == 0 ? pair[0] : pair[1], 4 * row + row / 2);
}

}  // namespace lockstep::transformer::cuda

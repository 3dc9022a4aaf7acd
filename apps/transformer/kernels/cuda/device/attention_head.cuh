#pragma once

#include <cmath>

#include "apps/transformer/kernels/cuda/device/attention.hpp"
#include "apps/transformer/kernels/cuda/device/threads.cuh"

namespace lockstep::transformer::cuda {

/// One head's columns of one sentence's rows.
template <class T>
struct Slice {
  __device__ T* operator[](int position) const { return first + position * stride; }

  T* first;
  std::int64_t stride;
  int rows;
  int width;
};

/// One head of a tile's sentence. Queries and keys are positions in that sentence.
template <class T>
struct Head {
  __device__ Head(const Attention& of, std::int64_t tile_and_head)
      : work(of),
        tile(of.tiles[tile_and_head / of.heads]),
        head(static_cast<int>(tile_and_head % of.heads)),
        scale(rsqrtf(static_cast<float>(of.head_width))) {}

  [[nodiscard]] __device__ Slice<T> by_query(HeadRows rows) const {
    return slice(rows, tile.first_query, tile.queries);
  }
  [[nodiscard]] __device__ Slice<T> by_key(HeadRows rows) const {
    return slice(rows, tile.first_key, tile.keys);
  }

  /// The tile's queries see no key from this one on, and no query before the other sees its keys.
  [[nodiscard]] __device__ int end_of_keys() const {
    const int end = tile.position + tile_rows;
    return work.causal && end < tile.keys ? end : tile.keys;
  }
  [[nodiscard]] __device__ int start_of_queries() const { return work.causal ? tile.position : 0; }

  /// From the dot product of the two, in base 2. It is minus infinity for a key that is not seen.
  [[nodiscard]] __device__ float score(float dot, int query, int key) const {
    const bool seen = key < tile.keys && (!work.causal || key <= query);
    return seen ? dot * (scale * static_cast<float>(M_LOG2E)) : -INFINITY;
  }

  /// What dropout multiplies the weight by.
  [[nodiscard]] __device__ float kept(int query, int key) const {
    if (work.mask.threshold == 0) return 1;
    return work.mask.factor(static_cast<std::uint32_t>(index_of(query)) * attention_mask_stride +
                            key);
  }

  [[nodiscard]] __device__ float& log_partition(int query) const {
    return work.log_partitions[index_of(query)];
  }

  const Attention& work;
  Tile tile;
  int head;
  float scale;

 private:
  [[nodiscard]] __device__ Slice<T> slice(HeadRows rows, int first_row, int count) const {
    return {static_cast<T*>(rows.data) + first_row * rows.stride + head * work.head_width,
            rows.stride, count, work.head_width};
  }

  [[nodiscard]] __device__ int index_of(int query) const {
    return (tile.first_query + query) * work.heads + head;
  }
};

}  // namespace lockstep::transformer::cuda

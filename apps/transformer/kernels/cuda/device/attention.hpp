#pragma once

#include <cstdint>

#include "apps/transformer/kernels/cuda/device/launch.hpp"

/// Attention for packed sentences, under the rules of launch.hpp. It needs no workspace: the
/// backward pass computes the weights again, and each row of a gradient has one writer.
namespace lockstep::transformer::cuda {

inline constexpr int tile_rows = 16;

/// The unit of work: `tile_rows` positions of one sentence, as queries and as keys. A sentence has
/// as many tiles as its longer side needs.
struct Tile {
  int position;
  int first_query;  ///< The sentence's, as a row of the batch.
  int queries;
  int first_key;
  int keys;
};

/// A matrix with the heads side by side in each row.
struct HeadRows {
  void* data;
  std::int64_t stride;
};

struct Attention {
  Real type;
  const Tile* tiles;
  int tile_count;
  int heads;
  int head_width;
  bool causal;
  DropoutMask mask;
  HeadRows q;
  HeadRows k;
  HeadRows v;
  HeadRows result;
  float* log_partitions;  ///< `[queries, heads]`, in base 2. The backward pass reads them.
};

struct AttentionGradient {
  Attention forward;
  HeadRows of_result;
  HeadRows of_q;
  HeadRows of_k;
  HeadRows of_v;
};

/// On the tensor cores of Ampere or later, in half precision.
namespace mma_attention {
inline constexpr int widest_head = 128;
void launch(const Attention& work);
void launch(const AttentionGradient& work);
}  // namespace mma_attention

/// For any card, type and width of head.
namespace plain_attention {
void launch(const Attention& work);
void launch(const AttentionGradient& work);
}  // namespace plain_attention

}  // namespace lockstep::transformer::cuda

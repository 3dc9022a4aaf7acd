// A block has one head of one tile, and a team of lanes has one of the tile's rows. A team holds 64
// columns of its result. For a wider head there are several blocks, which each take all the dot
// products again.

#include <cfloat>

#include "apps/transformer/kernels/cuda/device/attention_head.cuh"

namespace lockstep::transformer::cuda::plain_attention {
namespace {

constexpr int team_lanes = 8;
constexpr int team_columns = team_lanes * wide;
constexpr int threads = tile_rows * team_lanes;

using Part = Floats<wide>;

__device__ int column_in_team() { return static_cast<int>(threadIdx.x) % team_lanes * wide; }
__device__ int own_column() {
  return static_cast<int>(blockIdx.y) * team_columns + column_in_team();
}
__device__ int own_row(const Tile& tile) {
  return tile.position + static_cast<int>(threadIdx.x) / team_lanes;
}

/// A team past the sentence's end keeps in step with its warp, on zeros, and stores nothing.
template <class T>
__device__ Part load_part(const Slice<T>& slice, int row, int column = own_column()) {
  return row < slice.rows && column < slice.width ? load<T, wide>(slice[row], column) : Part{};
}

template <class T>
__device__ void store_part(const Slice<T>& slice, int row, const Part& part) {
  if (row < slice.rows && own_column() < slice.width) store<T>(slice[row], own_column(), part);
}

template <class T>
__device__ float dot(const Slice<T>& a, int a_row, const Slice<T>& b, int b_row) {
  float sum = 0;
  for (int column = column_in_team(); column < a.width; column += team_columns) {
    sum += total(load_part(a, a_row, column) * load_part(b, b_row, column));
  }
  return reduce_lanes<team_lanes>(sum);
}

template <class T>
__global__ void __launch_bounds__(threads) attend(const __grid_constant__ Attention work) {
  const Head<T> head(work, blockIdx.x);
  if (head.tile.position >= head.tile.queries) return;
  const int query = own_row(head.tile);
  float maximum = -FLT_MAX;
  float partition = 0;
  Part sum{};
  for (int key = 0; key < head.end_of_keys(); ++key) {
    const float score =
        head.score(dot(head.by_query(work.q), query, head.by_key(work.k), key), query, key);
    const float next_maximum = fmaxf(maximum, score);
    const float decay = exp2f(maximum - next_maximum);
    const float weight = exp2f(score - next_maximum);
    maximum = next_maximum;
    partition = partition * decay + weight;
    sum = sum * decay + load_part(head.by_key(work.v), key) * (weight * head.kept(query, key));
  }
  store_part(head.by_query(work.result), query, sum * (1 / partition));
  if (query < head.tile.queries && own_column() == 0) {
    head.log_partition(query) = maximum + log2f(partition);
  }
}

/// What the backward pass needs of one query and one key.
struct Pair {
  float weight;  ///< After dropout.
  float of_dot;
};

/// The weighted mean of the gradients of a query's weights, which the softmax takes off each.
template <class T>
__device__ float baseline_of(const AttentionGradient& work, const Head<T>& head, int query) {
  return dot(head.by_query(work.of_result), query, head.by_query(work.forward.result), query);
}

template <class T>
__device__ Pair pair_of(const AttentionGradient& work, const Head<T>& head, int query, int key,
                        float baseline) {
  const float score = head.score(
      dot(head.by_query(work.forward.q), query, head.by_key(work.forward.k), key), query, key);
  const float of_kept = dot(head.by_query(work.of_result), query, head.by_key(work.forward.v), key);
  const float weight = query < head.tile.queries ? exp2f(score - head.log_partition(query)) : 0;
  const float kept = head.kept(query, key);
  return {weight * kept, weight * (of_kept * kept - baseline) * head.scale};
}

template <class T>
__global__ void __launch_bounds__(threads)
    attend_backward(const __grid_constant__ AttentionGradient work) {
  const Head<T> head(work.forward, blockIdx.x);
  const int own = own_row(head.tile);
  if (head.tile.position < head.tile.queries) {
    const float baseline = baseline_of(work, head, own);
    Part of_q{};
    for (int key = 0; key < head.end_of_keys(); ++key) {
      const Pair pair = pair_of(work, head, own, key, baseline);
      of_q = of_q + load_part(head.by_key(work.forward.k), key) * pair.of_dot;
    }
    store_part(head.by_query(work.of_q), own, of_q);
  }
  if (head.tile.position < head.tile.keys) {
    Part of_k{};
    Part of_v{};
    for (int query = head.start_of_queries(); query < head.tile.queries; ++query) {
      const Pair pair = pair_of(work, head, query, own, baseline_of(work, head, query));
      of_k = of_k + load_part(head.by_query(work.forward.q), query) * pair.of_dot;
      of_v = of_v + load_part(head.by_query(work.of_result), query) * pair.weight;
    }
    store_part(head.by_key(work.of_k), own, of_k);
    store_part(head.by_key(work.of_v), own, of_v);
  }
}

dim3 grid_of(const Attention& work) {
  return {static_cast<unsigned>(work.tile_count * work.heads),
          parts_of(work.head_width, team_columns)};
}

}  // namespace

void launch(const Attention& work) {
  with_type(work.type,
            [&](auto real) { run(attend<decltype(real)>, grid_of(work), threads, work); });
}

void launch(const AttentionGradient& work) {
  with_type(work.forward.type, [&](auto real) {
    run(attend_backward<decltype(real)>, grid_of(work.forward), threads, work);
  });
}

}  // namespace lockstep::transformer::cuda::plain_attention

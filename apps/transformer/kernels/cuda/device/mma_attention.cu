// A warp has one head of one tile, and meets the sentence's other rows a tile at a time. Most
// sentences are one or two tiles, so the time goes into reading and writing each row once.

#include <cfloat>

#include "apps/transformer/kernels/cuda/device/fragments.cuh"

namespace lockstep::transformer::cuda::mma_attention {
namespace {

constexpr int warps = 4;
constexpr int threads = warps * warp_size;

/// The lanes that share a row of a square.
constexpr int row_lanes = 4;

struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Calls `visit(key, square, element)` for this lane's four elements in a row of scores.
template <class Visit>
__device__ void for_own_keys(int first_key, Visit visit) {
#pragma unroll
  for (int i = 0; i < 4; ++i) visit(first_key + lane_column(i / 2, i % 2), i / 2, i % 2);
}

template <int Squares>
__device__ void scale_row(Sums<Squares>& sums, int half, float factor) {
#pragma unroll
  for (Floats<2>& pair : sums.at[half]) pair = pair * factor;
}

template <class T, int Squares>
__global__ void __launch_bounds__(threads) attend(const __grid_constant__ Attention work) {
  const std::int64_t warp = thread_in_grid() / warp_size;
  if (warp >= std::int64_t{work.tile_count} * work.heads) return;
  const Head<T> head(work, warp);
  const int top = head.tile.position;
  if (top >= head.tile.queries) return;

  const auto q = load_rows<Squares>(head.by_query(work.q), top);
  Sums<Squares> result{};
  float maximum[2] = {-FLT_MAX, -FLT_MAX};
  float partition[2] = {0, 0};  // This lane's part of it.
  for (int first_key = 0; first_key < head.end_of_keys(); first_key += tile_rows) {
    const auto k = load_rows<Squares>(head.by_key(work.k), first_key);
    const auto v = load_rows<Squares>(head.by_key(work.v), first_key);
    Sums<2> weights = dots(q, k);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = top + lane_row(half);
      float largest = maximum[half];
      for_own_keys(first_key, [&](int key, int square, int element) {
        float& score = weights.at[half][square][element];
        score = head.score(score, query, key);
        largest = fmaxf(largest, score);
      });
      largest = reduce_lanes<row_lanes>(largest, Larger());
      const float decay = exp2f(maximum[half] - largest);
      maximum[half] = largest;
      partition[half] *= decay;
      scale_row(result, half, decay);
      for_own_keys(first_key, [&](int key, int square, int element) {
        float& weight = weights.at[half][square][element];
        weight = exp2f(weight - largest);
        partition[half] += weight;
        weight *= head.kept(query, key);
      });
    }
    add_weighted(result, rounded<T>(weights), v);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = top + lane_row(half);
    const float whole = reduce_lanes<row_lanes>(partition[half]);
    scale_row(result, half, 1 / whole);
    if (query < head.tile.queries && lane() % row_lanes == 0) {
      head.log_partition(query) = maximum[half] + log2f(whole);
    }
  }
  store_rows(head.by_query(work.result), top, result);
}

/// What the backward pass needs of a tile of queries. Those past the end have a gradient of zero.
template <class T, int Squares>
struct Queries {
  __device__ Queries(const AttentionGradient& work, const Head<T>& head, int first)
      : top(first),
        q(load_rows<Squares>(head.by_query(work.forward.q), top)),
        of_result(load_rows<Squares>(head.by_query(work.of_result), top)) {
    const auto result = load_rows<Squares>(head.by_query(work.forward.result), top);
    for (int half = 0; half < 2; ++half) {
      const int query = top + lane_row(half);
      log_partition[half] = query < head.tile.queries ? head.log_partition(query) : 0;
    }
    const Sums<2> products = dots(of_result, result);
    for (int half = 0; half < 2; ++half) baseline[half] = diagonal(products, half);
  }

  int top;
  Operand<T, Squares> q;
  Operand<T, Squares> of_result;
  float log_partition[2];
  /// The weighted mean of the gradients of a query's weights, which the softmax takes off each.
  float baseline[2];
};

template <class T, int Squares>
struct Keys {
  __device__ Keys(const Attention& work, const Head<T>& head, int first)
      : top(first),
        k(load_rows<Squares>(head.by_key(work.k), top)),
        v(load_rows<Squares>(head.by_key(work.v), top)) {}

  int top;
  Operand<T, Squares> k;
  Operand<T, Squares> v;
};

/// For each query and each key.
template <class T>
struct Pairs {
  Operand<T, 2> weights;  ///< After dropout.
  Operand<T, 2> of_dots;
};

template <class T, int Squares>
__device__ Pairs<T> pairs_of(const Head<T>& head, const Queries<T, Squares>& queries,
                             const Keys<T, Squares>& keys) {
  Sums<2> weights = dots(queries.q, keys.k);
  Sums<2> gradients = dots(queries.of_result, keys.v);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = queries.top + lane_row(half);
    for_own_keys(keys.top, [&](int key, int square, int element) {
      float& weight = weights.at[half][square][element];
      float& gradient = gradients.at[half][square][element];
      const float kept = head.kept(query, key);
      weight = exp2f(head.score(weight, query, key) - queries.log_partition[half]);
      gradient = weight * (gradient * kept - queries.baseline[half]) * head.scale;
      weight *= kept;
    });
  }
  return {rounded<T>(weights), rounded<T>(gradients)};
}

template <int Squares, class T>
__device__ void write_query_gradients(const AttentionGradient& work, const Head<T>& head) {
  const Queries<T, Squares> queries(work, head, head.tile.position);
  Sums<Squares> of_q{};
  for (int first = 0; first < head.end_of_keys(); first += tile_rows) {
    const Keys<T, Squares> keys(work.forward, head, first);
    add_weighted(of_q, pairs_of(head, queries, keys).of_dots, keys.k);
  }
  store_rows(head.by_query(work.of_q), queries.top, of_q);
}

template <int Squares, bool OfK, bool OfV, class T>
__device__ void write_key_gradients(const AttentionGradient& work, const Head<T>& head) {
  const Keys<T, Squares> keys(work.forward, head, head.tile.position);
  Sums<Squares> of_k{};
  Sums<Squares> of_v{};
  for (int first = head.start_of_queries(); first < head.tile.queries; first += tile_rows) {
    const Queries<T, Squares> queries(work, head, first);
    const Pairs<T> pairs = pairs_of(head, queries, keys);
    if (OfK) add_weighted(of_k, transposed(pairs.of_dots), queries.q);
    if (OfV) add_weighted(of_v, transposed(pairs.weights), queries.of_result);
  }
  if (OfK) store_rows(head.by_key(work.of_k), keys.top, of_k);
  if (OfV) store_rows(head.by_key(work.of_v), keys.top, of_v);
}

template <class T, int Squares>
__global__ void __launch_bounds__(threads)
    attend_backward(const __grid_constant__ AttentionGradient work) {
  const std::int64_t warp = thread_in_grid() / warp_size;
  if (warp >= std::int64_t{work.forward.tile_count} * work.forward.heads) return;
  const Head<T> head(work.forward, warp);
  if (head.tile.position < head.tile.queries) write_query_gradients<Squares>(work, head);
  if (head.tile.position >= head.tile.keys) return;
  if constexpr (8 * Squares < widest_head) {
    write_key_gradients<Squares, true, true>(work, head);
  } else {
    // Both sums at once would not fit in the registers.
    write_key_gradients<Squares, true, false>(work, head);
    write_key_gradients<Squares, false, true>(work, head);
  }
}

/// Calls `visit` with a value of the work's type, and with the least width that holds a head.
template <class Visit>
void with_variant(const Attention& work, Visit visit) {
  const auto with_width = [&](auto real) {
    if (work.head_width <= 32) return visit(real, std::integral_constant<int, 4>());
    if (work.head_width <= 64) return visit(real, std::integral_constant<int, 8>());
    return visit(real, std::integral_constant<int, widest_head / 8>());
  };
  work.type == Real::f16 ? with_width(__half()) : with_width(__nv_bfloat16());
}

unsigned blocks_of(const Attention& work) {
  return parts_of(std::int64_t{work.tile_count} * work.heads, warps);
}

}  // namespace

void launch(const Attention& work) {
  with_variant(work, [&](auto real, auto squares) {
    run(attend<decltype(real), decltype(squares)::value>, blocks_of(work), threads, work);
  });
}

void launch(const AttentionGradient& work) {
  with_variant(work.forward, [&](auto real, auto squares) {
    run(attend_backward<decltype(real), decltype(squares)::value>, blocks_of(work.forward), threads,
        work);
  });
}

}  // namespace lockstep::transformer::cuda::mma_attention

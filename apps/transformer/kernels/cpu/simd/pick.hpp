#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <numeric>
#include <span>
#include <vector>

#include "apps/transformer/kernels/draw.hpp"

/// The part of a `Draw` that is in whole numbers.
namespace lockstep::transformer::simd {

inline double weight_of(std::span<const std::int32_t> weights) {
  return static_cast<double>(std::reduce(weights.begin(), weights.end(), std::int64_t{0}));
}

/// The lightest weight that `top_k` keeps.
inline std::int32_t kth_heaviest(std::span<const std::int32_t> weights, std::int64_t k) {
  std::vector<std::int32_t> heaviest(k);
  std::ranges::partial_sort_copy(weights, heaviest, std::greater());
  return heaviest.back();
}

/// The lightest weight that `top_p` keeps.
inline std::int32_t edge_of_nucleus(std::span<const std::int32_t> weights, double share) {
  const double total = weight_of(weights);
  // All weights below this are together too light to be needed, which saves sorting them.
  const auto least =
      static_cast<std::int64_t>((1 - share) * total / static_cast<double>(weights.size()));
  std::vector<std::int32_t> heavy;
  std::ranges::copy_if(weights, std::back_inserter(heavy),
                       [least](std::int32_t weight) { return weight >= least; });
  std::ranges::sort(heavy, std::greater());
  double sum = 0;
  for (const std::int32_t weight : heavy) {
    sum += weight;
    if (sum >= share * total) return weight;
  }
  return 0;
}

/// It sets the weights that the limits leave out to 0.
inline std::int64_t pick(std::span<std::int32_t> weights, const Draw& draw, double uniform) {
  const auto drop_below = [weights](std::int32_t least) {
    for (std::int32_t& weight : weights) weight = weight < least ? 0 : weight;
  };
  if (draw.top_k > 0 && draw.top_k < std::ssize(weights)) {
    drop_below(kth_heaviest(weights, draw.top_k));
  }
  if (draw.top_p < 1) drop_below(edge_of_nucleus(weights, draw.top_p));

  auto left = static_cast<std::int64_t>(uniform * weight_of(weights));
  std::int64_t place = 0;
  for (; place + 1 < std::ssize(weights) && left >= weights[place]; ++place) left -= weights[place];
  return place;
}

}  // namespace lockstep::transformer::simd

#pragma once

#include "apps/transformer/kernels/cpu/simd/matrix.hpp"
#include "apps/transformer/kernels/dropout_mask.hpp"

namespace lockstep::transformer::simd {

/// A head's weight of a query for a key has the index `first + query * stride + key` in the mask.
struct WeightDropout {
  DropoutMask mask;
  std::int64_t first = 0;
  std::int64_t stride = 0;
};

/// One head of one sentence.
struct Head {
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t width = 0;  ///< A multiple of 8.
  bool causal = false;
  WeightDropout dropout{};
};

struct Qkv {
  Rows q;
  Rows k;
  Rows v;
};

void attend(const Head& head, const Qkv& input, Rows output);
void attend_backward(const Head& head, const Qkv& input, Rows output_gradient, const Qkv& gradient);

}  // namespace lockstep::transformer::simd

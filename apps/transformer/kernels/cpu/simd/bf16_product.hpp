#pragma once

#include "apps/transformer/kernels/cpu/simd/product.hpp"

/// oneDNN's product in bf16. Unlike all else here, its bits depend on the processor.
namespace lockstep::transformer::simd {

/// A `Matrix` of bf16 values, with no gap between its stored rows.
struct Bf16Matrix {
  std::uint16_t* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool transposed = false;
};

/// Whether the processor has instructions for it, and no cap rules them out.
bool has_bf16_products();

/// The sums are in 32 bits.
void multiply(const Bf16Matrix& a, const Bf16Matrix& b, const Output& output);

}  // namespace lockstep::transformer::simd

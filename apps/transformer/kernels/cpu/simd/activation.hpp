#pragma once

#include <cstdint>

#include "apps/transformer/kernels/activation.hpp"

namespace lockstep::transformer::simd {

/// Writes the activation's value and its slope.
void activate(Activation activation, const float* input, float* values, float* slopes,
              std::int64_t count);

}  // namespace lockstep::transformer::simd

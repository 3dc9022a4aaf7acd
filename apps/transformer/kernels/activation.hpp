#pragma once

#include <cstdint>

namespace lockstep::transformer {

/// The activations but for the ReLU, which is a part of the linear layer before it.
enum class Activation : std::uint8_t { gelu, gelu_tanh, swish };

}  // namespace lockstep::transformer

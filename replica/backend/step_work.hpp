#pragma once

#include <cstdint>

#include "replica/backend/arithmetic.hpp"
#include "replica/backend/encoding.hpp"

/// What one launch of an optimizer step covers. nvcc reads this file as C++17.
namespace lockstep::replica {

/// The number of one block in the arrays that have the weights' layout, and in the packed ones.
struct BlockPlace {
  std::uint32_t flat;
  std::uint32_t packed;
};

/// The weights in 16 bits, for a model that reads them so.
struct RoundedCopy {
  std::uint16_t* values = nullptr;  ///< Null if there is no such copy.
  Encoding encoding = Encoding::fp32;
};

struct StepWork {
  /// The operands of the `i`th block.
  [[nodiscard]] LOCKSTEP_HOST_DEVICE StepMemory block(std::size_t i) const {
    const BlockPlace place = blocks[i];
    const auto packed = [&](auto* array) {
      return array != nullptr ? array + place.packed * block_size : nullptr;
    };
    return {arrays.weights + place.flat * block_size,
            flat_gradient ? arrays.gradient + place.flat * block_size : packed(arrays.gradient),
            packed(arrays.first_moment),
            packed(arrays.second_moment),
            packed(arrays.third_moment),
            block_size};
  }

  /// Where each array begins. The count is that of all the elements to step.
  StepMemory arrays;
  const BlockPlace* blocks;    ///< Those elements, as a list on the device.
  RoundedCopy rounded{};       ///< It gets their new weights too.
  bool flat_gradient = false;  ///< Whether the gradient has the weights' layout, or is packed.
};

}  // namespace lockstep::replica

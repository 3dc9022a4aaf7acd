#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "lockstep/model.hpp"
#include "replica/backend/arithmetic.hpp"
#include "replica/backend/range.hpp"

namespace lockstep::replica {

/// Where a model's tensors lie in the flat buffers. It depends on the model alone. The weights,
/// every gradient and the optimizer's snapshots all share the parameters' layout.
struct Layout {
  /// Throws `UsageError` for a duplicate name, a parameter that is not f32, or no parameter at all.
  explicit Layout(ModelSpec model);

  /// The addresses of the tensors, given those of the two flat buffers.
  [[nodiscard]] ModelMemory memory(float* weights, std::byte* buffers) const;

  /// Returns `parameter`, which the model gave to `call`. Throws `UsageError` if there is none
  /// such.
  [[nodiscard]] std::size_t checked(std::string_view call, std::size_t parameter) const;

  /// A parameter's own elements.
  [[nodiscard]] Range unpadded(std::size_t parameter) const;

  ModelSpec spec;
  /// In elements, padded to whole blocks. The padding is zero and stays so.
  std::vector<Range> parameters;
  std::size_t elements = 0;
  std::vector<std::size_t> buffer_offsets;  ///< In bytes.
  std::size_t buffer_bytes = 0;
  std::vector<std::size_t> constant_offsets;  ///< In bytes.
  std::size_t constant_bytes = 0;
};

inline std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

/// The blocks that a range of elements covers.
inline Range blocks_of(Range elements) {
  return {elements.begin / block_size, elements.end / block_size};
}

}  // namespace lockstep::replica

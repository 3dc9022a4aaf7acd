#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/tensor.hpp"

namespace lockstep {

inline constexpr std::uint64_t max_header_bytes = 16 << 20;

/// What the first eight bytes of a file say, or as many as it has.
std::uint64_t header_size(ByteView file);

/// What `to_safetensors` gives, without a copy of the tensors. They must outlive it.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const TensorMap& tensors);

  /// The file is these, back to back.
  [[nodiscard]] std::vector<ByteView> pieces() const;

 private:
  Bytes header_;
  std::vector<ByteView> data_;
};

}  // namespace lockstep

#pragma once

#include <vector>

#include "lockstep/tensor.hpp"

namespace lockstep {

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

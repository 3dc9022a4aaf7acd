#pragma once

#include <optional>
#include <string>
#include <utility>

#include "lockstep/tensor.hpp"

namespace lockstep::nmt::stored {

/// Tensors, each of which is to be taken once, in the shape that the config asks for. They come in
/// 32 bits. One that is missing, misshapen or not finite throws `UsageError`.
class StateDict {
 public:
  explicit StateDict(TensorMap tensors) : left_(std::move(tensors)) {}

  std::optional<HostTensor> take_if_there(const std::string& name, const Shape& shape);
  HostTensor take(const std::string& name, const Shape& shape);

  /// 0 if there is no such tensor.
  [[nodiscard]] std::int64_t rows_of(const std::string& name) const;

  void require_all_taken() const;

 private:
  TensorMap left_;
};

}  // namespace lockstep::nmt::stored

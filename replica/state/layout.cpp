#include "replica/state/layout.hpp"

#include <fmt/core.h>

#include <set>

namespace lockstep::replica {
namespace {

constexpr std::size_t buffer_alignment = 256;

}  // namespace

Layout::Layout(ModelSpec model) : spec(std::move(model)) {
  std::set<std::string> names;
  const auto size_of = [&names](const TensorSpec& tensor) {
    if (!names.insert(tensor.name).second) {
      throw UsageError(fmt::format("the model has two tensors named '{}'", tensor.name));
    }
    return byte_size(tensor.dtype, tensor.shape);
  };
  for (const TensorSpec& parameter : spec.parameters) {
    if (parameter.dtype != DType::f32) {
      throw UsageError(fmt::format("parameter '{}' must be 32-bit floating point", parameter.name));
    }
    const std::size_t begin = elements;
    elements += round_up(size_of(parameter) / sizeof(float), block_size);
    parameters.push_back({begin, elements});
  }
  for (const TensorSpec& buffer : spec.buffers) {
    buffer_offsets.push_back(buffer_bytes);
    buffer_bytes += round_up(size_of(buffer), buffer_alignment);
  }
  for (const TensorSpec& constant : spec.constants) {
    constant_offsets.push_back(constant_bytes);
    constant_bytes += round_up(size_of(constant), buffer_alignment);
  }
  if (elements == 0) throw UsageError("the model has no parameters to train");
}

std::size_t Layout::checked(std::string_view call, std::size_t parameter) const {
  if (parameter < parameters.size()) return parameter;
  throw UsageError(fmt::format("{}({}) names no parameter; the model's spec has {}, counted from 0",
                               call, parameter, parameters.size()));
}

Range Layout::unpadded(std::size_t parameter) const {
  const std::size_t begin = parameters[parameter].begin;
  return {begin, begin + byte_size(DType::f32, spec.parameters[parameter].shape) / sizeof(float)};
}

ModelMemory Layout::memory(float* weights, std::byte* buffers) const {
  ModelMemory addresses;
  for (const Range range : parameters) addresses.parameters.push_back(weights + range.begin);
  for (const std::size_t offset : buffer_offsets) addresses.buffers.push_back(buffers + offset);
  return addresses;
}

}  // namespace lockstep::replica

#include "apps/nmt/stored/state_dict.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>

#include "lockstep/error.hpp"

namespace lockstep::nmt::stored {
namespace {

float from_half(DType type, std::uint32_t bits) {
  if (type == DType::bf16) return std::bit_cast<float>(bits << 16);
  const std::uint32_t sign = (bits & 0x8000) << 16;
  if ((bits & 0x7c00) == 0x7c00) return NAN;
  // The same bits as a float's are too small by the difference of the two exponents' biases.
  return std::bit_cast<float>(sign | (bits & 0x7fff) << 13) * 0x1p112F;
}

HostTensor widened(const HostTensor& half) {
  std::vector<std::uint16_t> bits(half.data.size() / 2);
  std::memcpy(bits.data(), half.data.data(), half.data.size());
  std::vector<float> values(bits.size());
  std::ranges::transform(bits, values.begin(), std::bind_front(from_half, half.dtype));
  return {DType::f32, half.shape, HostTensor::of(values).data};
}

}  // namespace

std::optional<HostTensor> StateDict::take_if_there(const std::string& name, const Shape& shape) {
  auto entry = left_.extract(name);
  if (!entry) return std::nullopt;
  HostTensor& tensor = entry.mapped();
  if (tensor.shape != shape) {
    throw UsageError(fmt::format("its {} has the shape [{}], but its config asks for [{}]", name,
                                 fmt::join(tensor.shape, ", "), fmt::join(shape, ", ")));
  }
  if (tensor.dtype == DType::f16 || tensor.dtype == DType::bf16) tensor = widened(tensor);
  if (tensor.dtype != DType::f32) {
    throw UsageError(fmt::format("its {} is not F32, F16 or BF16; save it unquantized", name));
  }
  if (!std::ranges::all_of(tensor.values<float>(), [](float x) { return std::isfinite(x); })) {
    throw UsageError(fmt::format("its {} holds a NaN or an infinity", name));
  }
  return std::move(tensor);
}

HostTensor StateDict::take(const std::string& name, const Shape& shape) {
  std::optional<HostTensor> tensor = take_if_there(name, shape);
  if (!tensor) throw UsageError(fmt::format("it has no tensor '{}'", name));
  return std::move(*tensor);
}

std::int64_t StateDict::rows_of(const std::string& name) const {
  const auto found = left_.find(name);
  return found == left_.end() || found->second.shape.empty() ? 0 : found->second.shape[0];
}

void StateDict::require_all_taken() const {
  if (left_.empty()) return;
  throw UsageError(fmt::format("its config has no place for '{}'", left_.begin()->first));
}

}  // namespace lockstep::nmt::stored

#include "python/binding/conversion/tensors.hpp"

#include <memory>

#include "python/binding/parts.hpp"

namespace lockstep::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr nb::dlpack::dtype dlpack_type(Code code, std::uint8_t bits) {
  return {static_cast<std::uint8_t>(code), bits, 1};
}

/// In the order of `DType`.
constexpr std::array dlpack_types{dlpack_type(Code::Float, 64), dlpack_type(Code::Float, 32),
                                  dlpack_type(Code::Float, 16), dlpack_type(Code::Bfloat, 16),
                                  dlpack_type(Code::Int, 64),   dlpack_type(Code::Int, 32),
                                  dlpack_type(Code::Int, 16),   dlpack_type(Code::Int, 8),
                                  dlpack_type(Code::UInt, 8),   dlpack_type(Code::Bool, 8)};

Tensor tensor_at(void* memory, DType dtype, const Shape& shape, std::optional<int> gpu,
                 nb::handle owner) {
  const std::vector<std::size_t> extents(shape.begin(), shape.end());
  return {memory,
          extents.size(),
          extents.data(),
          owner,
          nullptr,
          dlpack_types.at(static_cast<std::size_t>(dtype)),
          gpu ? nb::device::cuda::value : nb::device::cpu::value,
          gpu.value_or(0)};
}

}  // namespace

nb::object view_of(void* memory, const TensorSpec& spec, std::optional<int> gpu) {
  return tensor_at(memory, spec.dtype, spec.shape, gpu, {}).cast(nb::rv_policy::reference);
}

Tensors hand_over(TensorMap tensors) {
  Tensors all;
  for (auto& [name, tensor] : tensors) {
    auto* data = new Bytes(std::move(tensor.data));
    const nb::capsule owner(data, [](void* owned) noexcept { delete static_cast<Bytes*>(owned); });
    all[name] = tensor_at(data->data(), tensor.dtype, tensor.shape, std::nullopt, owner);
  }
  return all;
}

TensorMap copy_of(const GivenTensors& tensors) {
  TensorMap all;
  for (const auto& [name, tensor] : tensors) {
    const auto* type = std::ranges::find(dlpack_types, tensor.dtype());
    if (type == dlpack_types.end())
      throw UsageError("'" + name + "' has an unsupported element type");
    const auto* first = static_cast<const std::byte*>(tensor.data());
    all[name] = {static_cast<DType>(type - dlpack_types.begin()),
                 {tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()},
                 {first, first + tensor.nbytes()}};
  }
  return all;
}

void bind_tensors(nb::module_& module) {
  module
      .def("fingerprint", [](const GivenTensors& tensors) { return fingerprint(copy_of(tensors)); })
      .def("read_weights", [](const std::filesystem::path& checkpoint) {
        return hand_over(read_checkpoint(checkpoint).model);
      });
}

}  // namespace lockstep::python

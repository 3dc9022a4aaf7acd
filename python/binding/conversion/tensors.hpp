#pragma once

#include <nanobind/ndarray.h>

#include "python/binding/conversion/casters.hpp"

/// Tensors cross by DLPack, so nothing here depends on PyTorch's version.
namespace lockstep::python {

using Tensor = nb::ndarray<nb::pytorch>;
using Tensors = std::map<std::string, Tensor>;
using GivenTensors =
    std::map<std::string, nb::ndarray<nb::pytorch, nb::ro, nb::c_contig, nb::device::cpu>>;

/// A `torch.Tensor` over the engine's memory, which must outlive it.
nb::object view_of(void* memory, const TensorSpec& spec, std::optional<int> gpu);

/// Each tensor takes its memory along.
Tensors hand_over(TensorMap tensors);

/// Throws `UsageError` for an element type that the engine lacks.
TensorMap copy_of(const GivenTensors& tensors);

}  // namespace lockstep::python

#include "src/torch/threads.hpp"

#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>

namespace lockstep::torch {

/// `at::parallel_for` is a template that is serial unless its caller is compiled and linked with
/// OpenMP. An iterator's loop is compiled into LibTorch, so users of this library need neither.
void on_aten_threads(int count, const std::function<void(int)>& task) {
  const at::Tensor numbers = at::arange(count, at::kInt);
  const auto loop = [&](char** data, const std::int64_t* strides, std::int64_t size,
                        std::int64_t /*rows*/) {
    for (std::int64_t i = 0; i < size; ++i) {
      task(*reinterpret_cast<const int*>(data[0] + i * strides[0]));
    }
  };
  at::TensorIteratorConfig().add_const_input(numbers).build().for_each(loop, /*grain_size=*/1);
}

}  // namespace lockstep::torch

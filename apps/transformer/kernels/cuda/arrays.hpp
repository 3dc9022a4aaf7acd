#pragma once

#include <ATen/ATen.h>

#include <vector>

#include "apps/transformer/kernels/autograd.hpp"
#include "apps/transformer/kernels/cuda/device/product.hpp"
#include "apps/transformer/kernels/kernels.hpp"
#include "lockstep/torch.hpp"

/// From tensors to the bare memory that the CUDA kernels take.
namespace lockstep::transformer::gpu {

inline cuda::Real real_of(at::ScalarType type) {
  if (type == at::kBFloat16) return cuda::Real::bf16;
  if (type == at::kHalf) return cuda::Real::f16;
  TORCH_CHECK(type == at::kFloat, "no GPU kernel takes ", type);
  return cuda::Real::f32;
}

inline cuda::Real real_of(const at::Tensor& tensor) { return real_of(tensor.scalar_type()); }

inline int size_of(const at::Tensor& tensor, int dimension) {
  return c10::checked_convert<int>(tensor.size(dimension), "a tensor's size");
}

inline cuda::Parameter parameter_of(const at::Tensor& tensor) {
  return {tensor.const_data_ptr(), real_of(tensor)};
}

/// The tensor, or else its transpose, must be dense.
inline cuda::Matrix matrix_of(const at::Tensor& tensor) {
  const bool transposed = !tensor.is_contiguous();
  const std::int64_t rows = tensor.size(transposed ? 1 : 0);
  const std::int64_t columns = tensor.size(transposed ? 0 : 1);
  TORCH_CHECK(!transposed || (tensor.stride(0) == 1 && tensor.stride(1) == columns),
              "a product needs dense matrices");
  return {tensor.data_ptr(), {real_of(tensor), rows, columns, transposed}};
}

/// Follows LibTorch's own setting for TF32.
inline void multiply(cuda::Product product) {
  product.tf32 = product.a.layout.type == cuda::Real::f32 && allows_tf32();
  cuda::launch(product);
}

/// sum += a * b, in 32 bits whatever the type of `a` and `b`.
inline void add_product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& sum) {
  multiply({.a = matrix_of(a), .b = matrix_of(b), .result = matrix_of(sum), .accumulates = true});
}

inline at::Tensor new_floats(const at::Tensor& beside, at::IntArrayRef shape) {
  return at::empty(shape, beside.options().dtype(at::kFloat));
}

/// The parts of a `Hidden`, as an autograd function returns them: one if `type` is 32 bits.
inline variable_list new_hidden(const at::Tensor& beside, at::IntArrayRef shape,
                                at::ScalarType type) {
  if (type == at::kFloat) return {new_floats(beside, shape)};
  return {new_floats(beside, shape), at::empty(shape, beside.options().dtype(type))};
}

inline cuda::Stream stream_of(const variable_list& parts) {
  return {parts.front().data_ptr<float>(), parts.back().data_ptr()};
}

inline Hidden hidden_of(const variable_list& parts) { return {parts.front(), parts.back()}; }

/// Lists of numbers that go to the device in one copy, without a wait.
class Indexes {
 public:
  Indexes(std::initializer_list<std::span<const int>> lists, at::Device device) {
    std::vector<int> all;
    for (const std::span list : lists) {
      offsets_.push_back(all.size());
      all.insert(all.end(), list.begin(), list.end());
    }
    memory_ = torch::upload(at::tensor(all), device);
  }

  const int* operator[](std::size_t list) const {
    return memory_.const_data_ptr<int>() + offsets_[list];
  }

 private:
  std::vector<std::size_t> offsets_;
  at::Tensor memory_;
};

}  // namespace lockstep::transformer::gpu

#pragma once

#include <algorithm>
#include <vector>

#include "src/torch/tensors.hpp"

namespace lockstep::torch {

/// `Trainable::frozen`, with its tensors in the replica's constants. It may be null.
class FrozenModule {
 public:
  FrozenModule(const Trainable& trainable, at::Device device)
      : module_(trainable.frozen), state_(trainable.frozen_state), device_(device) {
    if (!module_) return;
    module_->eval();
    tensors_ = ModuleTensors(*module_).all();
    for (const NamedTensor& named : tensors_) named.tensor.requires_grad_(false);
  }

  [[nodiscard]] std::vector<TensorSpec> spec() const {
    std::vector<TensorSpec> all;
    all.reserve(tensors_.size());
    for (const NamedTensor& named : tensors_) {
      all.push_back(NamedTensor{"frozen." + named.name, named.tensor}.spec());
    }
    return all;
  }

  [[nodiscard]] bool holds(const at::Tensor& tensor) const {
    return std::ranges::any_of(tensors_,
                               [&](const NamedTensor& own) { return own.tensor.is_same(tensor); });
  }

  void initialize(const std::vector<std::byte*>& places) const {
    if (state_) load_state(*module_, state_());
    for (std::size_t i = 0; i < tensors_.size(); ++i) view_at(places, i).copy_(tensors_[i].tensor);
  }

  void bind(const std::vector<std::byte*>& places) const {
    for (std::size_t i = 0; i < tensors_.size(); ++i)
      tensors_[i].tensor.set_data(view_at(places, i));
  }

 private:
  [[nodiscard]] at::Tensor view_at(const std::vector<std::byte*>& places, std::size_t i) const {
    const at::Tensor& tensor = tensors_[i].tensor;
    return view_of(places[i], tensor.sizes(), tensor.scalar_type(), device_);
  }

  std::shared_ptr<::torch::nn::Module> module_;
  std::function<TensorMap()> state_;
  at::Device device_;
  std::vector<NamedTensor> tensors_;
};

}  // namespace lockstep::torch

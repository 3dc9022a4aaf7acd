#pragma once

#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include <array>

/// What the hand-written backward passes share.
namespace lockstep::transformer {

using ::torch::autograd::AutogradContext;
using ::torch::autograd::Function;
using ::torch::autograd::variable_list;

/// Keeps a plain value from the forward pass for the backward pass.
template <class T>
struct Saved : ::torch::CustomClassHolder {
  explicit Saved(T kept) : value(std::move(kept)) {}

  static void store(AutogradContext* context, T kept) {
    context->saved_data["value"] =
        at::IValue::make_capsule(c10::make_intrusive<Saved>(std::move(kept)));
  }
  static const T& load(AutogradContext* context) {
    return static_cast<const Saved&>(*context->saved_data["value"].toCapsule()).value;
  }

  T value;
};

/// What `save_for_backward` has kept, in a form that gives each tensor a name.
template <std::size_t Count>
std::array<at::Tensor, Count> saved_tensors(AutogradContext* context) {
  variable_list list = context->get_saved_variables();
  std::array<at::Tensor, Count> tensors;
  std::move(list.begin(), list.begin() + Count, tensors.begin());
  return tensors;
}

/// What a backward pass adds a parameter's gradient to, in 32 bits. In a replica that is the flat
/// buffer itself, which saves a temporary and a pass over both.
class GradientSum {
 public:
  explicit GradientSum(const at::Tensor& parameter)
      : in_place_(parameter.requires_grad() && parameter.is_leaf() && parameter.grad().defined()),
        sum_(in_place_ ? parameter.grad()
                       : at::zeros(parameter.sizes(), parameter.options().dtype(at::kFloat))) {}

  const at::Tensor& operator*() const { return sum_; }
  const at::Tensor* operator->() const { return &sum_; }

  /// What is left for autograd to add. It calls the parameter's hooks even if that is nothing.
  [[nodiscard]] at::Tensor rest() const { return in_place_ ? at::Tensor() : sum_; }

 private:
  bool in_place_;
  at::Tensor sum_;
};

inline variable_list dense(variable_list tensors) {
  for (at::Tensor& tensor : tensors) tensor = tensor.contiguous();
  return tensors;
}

/// `Function::apply` takes no undefined tensor.
inline std::optional<at::Tensor> if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

}  // namespace lockstep::transformer

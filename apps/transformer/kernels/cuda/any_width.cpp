#include "apps/transformer/kernels/cuda/arrays.hpp"
#include "apps/transformer/kernels/cuda/operations.hpp"

// The steps of a sublayer, one by one. Unlike the fused ones in dense.cpp, they take any width.
namespace lockstep::transformer::gpu {
namespace {

struct AnyLinear : Function<AnyLinear> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, bool rectified) {
    const at::Tensor working = weight.to(x.scalar_type());
    const at::Tensor shift = bias.to(x.scalar_type());
    at::Tensor y =
        rectified ? at::_addmm_activation(shift, x, working.t()) : at::addmm(shift, x, working.t());
    context->save_for_backward({x, weight, bias, working, rectified ? y : at::Tensor()});
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [x, weight, bias, working, rectified] = saved_tensors<5>(context);
    const GradientSum of_weight(weight);
    const GradientSum of_bias(bias);
    const at::Tensor incoming = rectified.defined()
                                    ? at::threshold_backward(gradients[0], rectified, 0)
                                    : gradients[0].contiguous();
    add_product(incoming.t(), x, *of_weight);
    of_bias->add_(incoming.sum(0, false, at::kFloat));
    return {incoming.mm(working), of_weight.rest(), of_bias.rest(), {}};
  }
};

/// ATen's layer norm, with the parameters' gradients kept in 32 bits whatever their type.
struct AnyNorm : Function<AnyNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& gain,
                            const at::Tensor& shift) {
    const Affine wide{gain.to(at::kFloat), shift.to(at::kFloat)};
    auto [y, means, scales] =
        at::native_layer_norm(x, x.size(1), wide.weight, wide.bias, norm_epsilon);
    context->save_for_backward({x, gain, shift, wide.weight, wide.bias, means, scales});
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [x, gain, shift, wide_gain, wide_shift, means, scales] = saved_tensors<7>(context);
    const auto [of_x, of_gain, of_shift] = at::native_layer_norm_backward(
        gradients[0], x, x.size(1), means, scales, wide_gain, wide_shift, {true, true, true});
    const GradientSum gain_sum(gain);
    const GradientSum shift_sum(shift);
    gain_sum->add_(of_gain);
    shift_sum->add_(of_shift);
    return {of_x, gain_sum.rest(), shift_sum.rest()};
  }
};

/// output = dropout(input) + residual, all dense. The residual may be undefined.
void apply_mask(DropoutMask mask, const at::Tensor& input, const at::Tensor& residual,
                const at::Tensor& output) {
  cuda::launch(
      cuda::DropoutAdd{.mask = mask,
                       .input = input.const_data_ptr(),
                       .input_type = real_of(input),
                       .residual = residual.defined() ? residual.const_data_ptr<float>() : nullptr,
                       .output = output.data_ptr(),
                       .output_type = real_of(output),
                       .count = input.numel()});
}

struct DropoutAdd : Function<DropoutAdd> {
  struct Call {
    DropoutMask mask;
    at::ScalarType type;  ///< That of x.
    bool has_residual;
  };

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const std::optional<at::Tensor>& residual, Call call) {
    TORCH_CHECK(!residual || residual->sizes() == x.sizes(), "the residual has another shape");
    Saved<Call>::store(context, call);
    at::Tensor output = at::empty(x.sizes(), x.options().dtype(at::kFloat));
    apply_mask(call.mask, x.contiguous(), residual ? residual->contiguous() : at::Tensor(), output);
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [mask, type, has_residual] = Saved<Call>::load(context);
    const at::Tensor& incoming = gradients[0];
    const at::Tensor outgoing = at::empty(incoming.sizes(), incoming.options().dtype(type));
    apply_mask(mask, incoming.contiguous(), {}, outgoing);
    return {outgoing, has_residual ? incoming : at::Tensor(), {}};
  }
};

}  // namespace

at::Tensor linear_of_any_width(const at::Tensor& x, const Affine& layer, bool rectified) {
  return AnyLinear::apply(x, layer.weight, layer.bias, rectified);
}

at::Tensor layer_norm(const at::Tensor& x, const Affine& norm) {
  return AnyNorm::apply(x, norm.weight, norm.bias);
}

at::Tensor dropout_add(const at::Tensor& x, DropoutMask mask, const at::Tensor& residual) {
  return DropoutAdd::apply(x, if_defined(residual),
                           DropoutAdd::Call{mask, x.scalar_type(), residual.defined()});
}

}  // namespace lockstep::transformer::gpu

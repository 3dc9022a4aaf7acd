#include "apps/transformer/kernels/cuda/arrays.hpp"
#include "apps/transformer/kernels/cuda/operations.hpp"

namespace lockstep::transformer::gpu {
namespace {

at::Tensor in_type_of(const at::Tensor& x, const at::Tensor& parameter) {
  return parameter.dtype() == x.dtype() ? parameter : parameter.to(x.scalar_type());
}

/// `weight` is in the type of `x`.
at::Tensor project(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                   bool rectified) {
  TORCH_CHECK(x.size(1) == weight.size(1), "the layer takes another width");
  at::Tensor y = at::empty({x.size(0), weight.size(0)}, x.options());
  const at::Tensor shift = in_type_of(x, bias);
  multiply({.a = matrix_of(x),
            .b = matrix_of(weight).t(),
            .result = matrix_of(y),
            .bias = shift.const_data_ptr(),
            .rectified = rectified});
  return y;
}

/// Adds to the weight's gradient, and returns that of `x`.
at::Tensor project_backward(const at::Tensor& of_y, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& of_weight) {
  at::Tensor of_x = at::empty(x.sizes(), x.options());
  multiply({.a = matrix_of(of_y).t(),
            .b = matrix_of(x),
            .result = matrix_of(of_weight),
            .accumulates = true});
  multiply({.a = matrix_of(of_y), .b = matrix_of(weight), .result = matrix_of(of_x)});
  return of_x;
}

struct Linear : Function<Linear> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, bool rectified) {
    const at::Tensor working = in_type_of(x, weight);
    at::Tensor y = project(x, working, bias, rectified);
    context->save_for_backward({x, working, weight, bias, rectified ? y : at::Tensor()});
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [x, working, weight, bias, rectified] = saved_tensors<5>(context);
    const GradientSum of_weight(weight);
    const GradientSum of_bias(bias);
    const at::Tensor of_y = gradients[0].contiguous();
    const at::Tensor of_product = rectified.defined() ? at::empty_like(of_y) : of_y;
    const int rows = size_of(of_y, 0);
    const at::Tensor band_sums = new_floats(x, {cuda::bands_of(rows), of_y.size(1)});
    cuda::launch(
        cuda::BiasGradient{.type = real_of(x),
                           .rows = rows,
                           .width = size_of(of_y, 1),
                           .of_output = of_y.const_data_ptr(),
                           .rectified = rectified.defined() ? rectified.const_data_ptr() : nullptr,
                           .of_product = of_product.data_ptr(),
                           .band_sums = band_sums.data_ptr<float>(),
                           .of_bias = of_bias->data_ptr<float>()});
    return {
        project_backward(of_product, x, working, *of_weight), of_weight.rest(), of_bias.rest(), {}};
  }
};

/// Its results are the parts of a `Hidden`, and then the sum if that is kept.
struct AddAndNorm : Function<AddAndNorm> {
  struct Call {
    DropoutMask mask;
    bool keeps_sum;
  };

  static variable_list forward(AutogradContext* context, const at::Tensor& x,
                               const at::Tensor& weight, const at::Tensor& bias,
                               const at::Tensor& residual, const at::Tensor& gain,
                               const at::Tensor& shift, Call call) {
    const at::Tensor working = in_type_of(x, weight);
    // Each thread of the kernel overwrites the elements that it has read.
    const at::Tensor normalized = project(x, working, bias, false);
    TORCH_CHECK(residual.sizes() == normalized.sizes(), "the residual has another shape");
    const at::Tensor scales = new_floats(x, x.size(0));
    variable_list output = new_hidden(x, residual.sizes(), x.scalar_type());
    const cuda::Stream stream = stream_of(output);
    float* sum =
        call.keeps_sum ? output.emplace_back(at::empty_like(residual)).data_ptr<float>() : nullptr;
    cuda::launch(cuda::AddAndNorm{.type = real_of(x),
                                  .rows = size_of(residual, 0),
                                  .width = size_of(residual, 1),
                                  .input = normalized.const_data_ptr(),
                                  .mask = call.mask,
                                  .residual = residual.const_data_ptr<float>(),
                                  .gain = parameter_of(gain),
                                  .shift = parameter_of(shift),
                                  .epsilon = static_cast<float>(norm_epsilon),
                                  .output = stream,
                                  .sum = sum,
                                  .normalized = normalized.data_ptr(),
                                  .scales = scales.data_ptr<float>()});
    context->save_for_backward({x, working, weight, bias, gain, shift, normalized, scales});
    Saved<Call>::store(context, call);
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [x, working, weight, bias, gain, shift, normalized, scales] =
        saved_tensors<8>(context);
    const GradientSum of_weight(weight);
    const GradientSum of_bias(bias);
    const GradientSum of_gain(gain);
    const GradientSum of_shift(shift);
    const Call& call = Saved<Call>::load(context);
    const variable_list incoming = dense(gradients);
    const variable_list of_output(incoming.begin(), incoming.end() - (call.keeps_sum ? 1 : 0));
    const float* of_sum = call.keeps_sum ? incoming.back().const_data_ptr<float>() : nullptr;
    const int rows = size_of(normalized, 0);
    const int width = size_of(normalized, 1);
    const at::Tensor of_product = at::empty({rows, width}, x.options());
    const at::Tensor of_residual = new_floats(x, {rows, width});
    const at::Tensor band_sums = new_floats(x, {3, cuda::bands_of(rows), width});
    cuda::launch(cuda::AddAndNormGradient{.type = real_of(x),
                                          .rows = rows,
                                          .width = width,
                                          .of_output = stream_of(of_output),
                                          .of_sum = of_sum,
                                          .normalized = normalized.const_data_ptr(),
                                          .scales = scales.const_data_ptr<float>(),
                                          .gain = parameter_of(gain),
                                          .mask = call.mask,
                                          .of_input = of_product.data_ptr(),
                                          .of_residual = of_residual.data_ptr<float>(),
                                          .band_sums = band_sums.data_ptr<float>(),
                                          .of_gain = of_gain->data_ptr<float>(),
                                          .of_shift = of_shift->data_ptr<float>(),
                                          .of_bias = of_bias->data_ptr<float>()});
    return {project_backward(of_product, x, working, *of_weight),
            of_weight.rest(),
            of_bias.rest(),
            of_residual,
            of_gain.rest(),
            of_shift.rest(),
            {}};
  }
};

}  // namespace

at::Tensor linear(const at::Tensor& x, const Affine& layer, bool rectified) {
  return Linear::apply(x.contiguous(), layer.weight, layer.bias, rectified);
}

Hidden add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask, const Hidden& input,
                    const Affine& norm) {
  variable_list parts =
      AddAndNorm::apply(x.contiguous(), out.weight, out.bias, input.residual().contiguous(),
                        norm.weight, norm.bias, AddAndNorm::Call{mask, input.sum.defined()});
  if (!input.sum.defined()) return hidden_of(parts);
  return {.exact = parts.front(), .rounded = parts[parts.size() - 2], .sum = parts.back()};
}

}  // namespace lockstep::transformer::gpu

#include "apps/transformer/kernels/cpu/simd/norm.hpp"

#include <ATen/ATen.h>

#include "apps/transformer/kernels/autograd.hpp"
#include "apps/transformer/kernels/cpu/linear_layer.hpp"
#include "apps/transformer/kernels/cpu/simd/elements.hpp"

namespace lockstep::transformer::cpu {
namespace {

simd::Norm norm_of(DropoutMask mask, const at::Tensor& gain, const at::Tensor& normal,
                   const at::Tensor& scales) {
  return {normal.size(1),
          mask,
          static_cast<float>(norm_epsilon),
          gain.const_data_ptr<float>(),
          rows_of(normal),
          scales.data_ptr<float>()};
}

/// The gradients of a norm's two parameters.
struct NormSums {
  void add(simd::Rows of_y, simd::Rows normal, simd::Band rows, simd::Band columns) const {
    simd::add_columns(of_y.from(rows.begin), normal.from(rows.begin), rows.size(), columns,
                      gain->data_ptr<float>());
    simd::add_columns(of_y.from(rows.begin), {}, rows.size(), columns, shift->data_ptr<float>());
  }

  GradientSum gain;
  GradientSum shift;
};

struct AddAndNorm : Function<AddAndNorm> {
  struct Call {
    const Multiplier* multiplier;
    DropoutMask mask;
    bool keeps_sum;
  };

  static variable_list forward(AutogradContext* context, const at::Tensor& x,
                               const at::Tensor& weight, const at::Tensor& bias,
                               const at::Tensor& residual, const at::Tensor& gain,
                               const at::Tensor& shift, const Hidden* result, Call call) {
    const LinearLayer layer(*call.multiplier, x, {weight, bias});
    const at::Tensor& normal = result->normal;
    TORCH_CHECK(residual.sizes() == normal.sizes(), "the residual has another shape");
    const at::Tensor scales = x.new_empty(x.size(0));
    variable_list outputs{at::empty_like(normal)};
    const simd::Rows y = rows_of(outputs[0]);
    const simd::Rows sums =
        call.keeps_sum ? rows_of(outputs.emplace_back(at::empty_like(normal))) : simd::Rows();
    const simd::Norm norm = norm_of(call.mask, gain, normal, scales);
    const auto multiply = layer.product();
    layer.for_each_band(norm.normal, [&](simd::Band rows, simd::Rows product) {
      multiply(rows, product);
      simd::add_and_norm(rows, norm, rows_of(residual), shift.const_data_ptr<float>(), y, sums);
    });
    context->save_for_backward({x, weight, bias, gain, shift, normal, scales});
    Saved<Call>::store(context, call);
    return outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [x, weight, bias, gain, shift, normal, scales] = saved_tensors<7>(context);
    const Call& call = Saved<Call>::load(context);
    const simd::Norm norm = norm_of(call.mask, gain, normal, scales);
    const variable_list incoming = dense(gradients);
    const simd::Rows of_y = rows_of(incoming[0]);
    const simd::Rows of_sum = call.keeps_sum ? rows_of(incoming[1]) : simd::Rows();
    const at::Tensor of_x = x.new_empty(x.sizes());
    const at::Tensor of_residual = at::empty_like(normal);
    const GradientSum of_weight(weight);
    const GradientSum of_bias(bias);
    const NormSums of_norm{GradientSum(gain), GradientSum(shift)};
    LinearLayer(*call.multiplier, x, {weight, bias})
        .backward(
            {{}, rows_of(of_x), rows_of(*of_weight), of_bias->data_ptr<float>()},
            [&](simd::Band rows, simd::Rows of_product) {
              simd::add_and_norm_backward(rows, norm,
                                          {of_y, rows_of(of_residual), of_product, of_sum});
            },
            [&](simd::Band rows, simd::Band columns) {
              of_norm.add(of_y, norm.normal, rows, columns);
            });
    return {of_x,
            of_weight.rest(),
            of_bias.rest(),
            of_residual,
            of_norm.gain.rest(),
            of_norm.shift.rest(),
            {},
            {}};
  }
};

/// The same kernels with a product of zeros. A stack has only one, so it takes only one thread.
struct NormAlone : Function<NormAlone> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& gain,
                            const at::Tensor& shift) {
    const at::Tensor normal = at::zeros_like(x);
    const at::Tensor scales = x.new_empty(x.size(0));
    at::Tensor y = at::empty_like(x);
    simd::add_and_norm({0, x.size(0)}, norm_of({}, gain, normal, scales), rows_of(x),
                       shift.const_data_ptr<float>(), rows_of(y));
    context->save_for_backward({gain, shift, normal, scales});
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [gain, shift, normal, scales] = saved_tensors<4>(context);
    const simd::Band rows{0, normal.size(0)};
    const at::Tensor of_y = gradients[0].contiguous();
    const at::Tensor of_x = at::empty_like(normal);
    const at::Tensor of_zeros = at::empty_like(normal);
    const NormSums of_norm{GradientSum(gain), GradientSum(shift)};
    simd::add_and_norm_backward(rows, norm_of({}, gain, normal, scales),
                                {rows_of(of_y), rows_of(of_x), rows_of(of_zeros)});
    of_norm.add(rows_of(of_y), rows_of(normal), rows, {0, normal.size(1)});
    return {of_x, of_norm.gain.rest(), of_norm.shift.rest()};
  }
};

}  // namespace

Hidden add_and_norm(const Multiplier& multiplier, const at::Tensor& x, const Affine& out,
                    DropoutMask mask, const Hidden& input, const Affine& norm) {
  Hidden y{.normal = at::empty({x.size(0), out.weight.size(0)}, at::kFloat), .norm = norm};
  const variable_list outputs =
      AddAndNorm::apply(x, out.weight, out.bias, input.residual(), norm.weight, norm.bias, &y,
                        AddAndNorm::Call{&multiplier, mask, input.sum.defined()});
  y.exact = outputs[0];
  if (input.sum.defined()) y.sum = outputs[1];
  return y;
}

Hidden layer_norm(const at::Tensor& x, const Affine& norm) {
  return {.exact = NormAlone::apply(x.contiguous(), norm.weight, norm.bias), .sum = x};
}

}  // namespace lockstep::transformer::cpu

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "apps/transformer/kernels/autograd.hpp"
#include "apps/transformer/kernels/cpu/linear_layer.hpp"
#include "apps/transformer/kernels/cpu/simd/elements.hpp"
#include "apps/transformer/kernels/cpu/simd/norm.hpp"

namespace lockstep::transformer::cpu {
namespace {

/// A norm's result, from what that norm has kept.
at::Tensor result_of_norm(const at::Tensor& normal, const Affine& norm) {
  at::Tensor x = at::empty_like(normal);
  const std::int64_t width = x.size(1);
  at::parallel_for(0, x.size(0), least_elements / width, [&](std::int64_t begin, std::int64_t end) {
    simd::scale_and_shift({begin, end}, width, rows_of(normal), norm.weight.const_data_ptr<float>(),
                          norm.bias.const_data_ptr<float>(), rows_of(x));
  });
  return x;
}

struct Dense : Function<Dense> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, const Hidden* origin, bool rectified,
                            const Multiplier* multiplier) {
    const LinearLayer layer(*multiplier, x, {weight, bias});
    at::Tensor y = x.new_empty({x.size(0), weight.size(0)});
    layer.for_each_band(rows_of(y), layer.product(rectified));
    context->save_for_backward({origin->normal.defined() ? origin->normal : x, origin->norm.weight,
                                origin->norm.bias, weight, bias, rectified ? y : at::Tensor()});
    Saved<const Multiplier*>::store(context, multiplier);
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [kept, gain, shift, weight, bias, y] = saved_tensors<6>(context);
    const at::Tensor x = gain.defined() ? result_of_norm(kept, {gain, shift}) : kept;
    const LinearLayer layer(*Saved<const Multiplier*>::load(context), x, {weight, bias});
    const at::Tensor incoming = gradients[0].contiguous();
    const at::Tensor of_x = x.new_empty(x.sizes());
    const GradientSum of_weight(weight);
    const GradientSum of_bias(bias);
    LinearLayer::Gradients of{{}, rows_of(of_x), rows_of(*of_weight), of_bias->data_ptr<float>()};
    if (y.defined()) {
      const simd::Matrix gate = matrix_of(y);
      const simd::Rows of_y = rows_of(incoming);
      const auto pass_back = [&](simd::Band rows, simd::Rows passed) {
        simd::pass_where_positive(gate.stored[rows.begin], of_y[rows.begin], passed.data,
                                  rows.size() * gate.columns);
      };
      layer.backward(of, pass_back, nullptr);
    } else {
      of.result = rows_of(incoming);
      layer.backward(of, nullptr, nullptr);
    }
    return {of_x, of_weight.rest(), of_bias.rest(), {}, {}, {}};
  }
};

struct AddAndNorm : Function<AddAndNorm> {
  struct Call {
    const Multiplier* multiplier;
    DropoutMask mask;
  };

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, const at::Tensor& residual,
                            const at::Tensor& gain, const at::Tensor& shift, const Hidden* result,
                            Call call) {
    const LinearLayer layer(*call.multiplier, x, {weight, bias});
    const at::Tensor& normal = result->normal;
    TORCH_CHECK(residual.sizes() == normal.sizes(), "the residual has another shape");
    const at::Tensor scales = x.new_empty(x.size(0));
    at::Tensor y = at::empty_like(normal);
    const simd::Norm norm = norm_of(call.mask, gain, normal, scales);
    const auto multiply = layer.product();
    layer.for_each_band(norm.normal, [&](simd::Band rows, simd::Rows product) {
      multiply(rows, product);
      simd::add_and_norm(rows, norm, rows_of(residual), shift.const_data_ptr<float>(), rows_of(y));
    });
    context->save_for_backward({x, weight, bias, gain, shift, normal, scales});
    Saved<Call>::store(context, call);
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [x, weight, bias, gain, shift, normal, scales] = saved_tensors<7>(context);
    const Call& call = Saved<Call>::load(context);
    const simd::Norm norm = norm_of(call.mask, gain, normal, scales);
    const at::Tensor incoming = gradients[0].contiguous();
    const simd::Rows of_y = rows_of(incoming);
    const at::Tensor of_x = x.new_empty(x.sizes());
    const at::Tensor of_residual = at::empty_like(incoming);
    const GradientSum of_weight(weight);
    const GradientSum of_bias(bias);
    const GradientSum of_gain(gain);
    const GradientSum of_shift(shift);
    LinearLayer(*call.multiplier, x, {weight, bias})
        .backward(
            {{}, rows_of(of_x), rows_of(*of_weight), of_bias->data_ptr<float>()},
            [&](simd::Band rows, simd::Rows of_product) {
              simd::add_and_norm_backward(rows, norm, {of_y, rows_of(of_residual), of_product});
            },
            [&](simd::Band rows, simd::Band columns) {
              simd::add_columns(of_y.from(rows.begin), norm.normal.from(rows.begin), rows.size(),
                                columns, of_gain->data_ptr<float>());
              simd::add_columns(of_y.from(rows.begin), {}, rows.size(), columns,
                                of_shift->data_ptr<float>());
            });
    return {
        of_x, of_weight.rest(), of_bias.rest(), of_residual, of_gain.rest(), of_shift.rest(), {},
        {}};
  }

  static simd::Norm norm_of(DropoutMask mask, const at::Tensor& gain, const at::Tensor& normal,
                            const at::Tensor& scales) {
    return {normal.size(1),
            mask,
            static_cast<float>(norm_epsilon),
            gain.const_data_ptr<float>(),
            rows_of(normal),
            scales.data_ptr<float>()};
  }
};

}  // namespace

at::Tensor linear(const Multiplier& multiplier, const Hidden& x, const Affine& layer,
                  bool rectified) {
  return Dense::apply(x.exact, layer.weight, layer.bias, &x, rectified, &multiplier);
}

Hidden add_and_norm(const Multiplier& multiplier, const at::Tensor& x, const Affine& out,
                    DropoutMask mask, const at::Tensor& residual, const Affine& norm) {
  Hidden y{.normal = at::empty({x.size(0), out.weight.size(0)}, at::kFloat), .norm = norm};
  y.exact = AddAndNorm::apply(x, out.weight, out.bias, residual, norm.weight, norm.bias, &y,
                              AddAndNorm::Call{&multiplier, mask});
  return y;
}

}  // namespace lockstep::transformer::cpu

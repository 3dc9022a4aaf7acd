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

}  // namespace

at::Tensor linear(const Multiplier& multiplier, const Hidden& x, const Affine& layer,
                  bool rectified) {
  return Dense::apply(x.exact, layer.weight, layer.bias, &x, rectified, &multiplier);
}

}  // namespace lockstep::transformer::cpu

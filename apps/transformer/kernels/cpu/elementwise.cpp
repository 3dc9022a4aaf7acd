#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "apps/transformer/kernels/autograd.hpp"
#include "apps/transformer/kernels/cpu/operations.hpp"
#include "apps/transformer/kernels/cpu/simd/activation.hpp"
#include "apps/transformer/kernels/cpu/simd/elements.hpp"

namespace lockstep::transformer::cpu {
namespace {

struct Activate : Function<Activate> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, Activation activation) {
    const at::Tensor input = x.contiguous();
    at::Tensor values = at::empty_like(input);
    const at::Tensor slopes = at::empty_like(input);
    at::parallel_for(0, x.numel(), least_elements, [&](std::int64_t begin, std::int64_t end) {
      simd::activate(activation, input.const_data_ptr<float>() + begin,
                     values.data_ptr<float>() + begin, slopes.data_ptr<float>() + begin,
                     end - begin);
    });
    context->save_for_backward({slopes});
    return values;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    return {gradients[0] * saved_tensors<1>(context)[0], {}};
  }
};

struct Dropout : Function<Dropout> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, DropoutMask mask) {
    Saved<DropoutMask>::store(context, mask);
    return masked(x.contiguous(), mask);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    return {masked(gradients[0].contiguous(), Saved<DropoutMask>::load(context)), {}};
  }

  static at::Tensor masked(const at::Tensor& input, DropoutMask mask) {
    at::Tensor output = at::empty_like(input);
    at::parallel_for(0, input.numel(), least_elements, [&](std::int64_t begin, std::int64_t end) {
      simd::dropout(mask, begin, input.const_data_ptr<float>() + begin,
                    output.data_ptr<float>() + begin, end - begin);
    });
    return output;
  }
};

}  // namespace

at::Tensor activate(const at::Tensor& x, Activation activation) {
  return Activate::apply(x, activation);
}

at::Tensor dropout(const at::Tensor& x, DropoutMask mask) {
  return mask.threshold == 0 ? x : Dropout::apply(x, mask);
}

}  // namespace lockstep::transformer::cpu

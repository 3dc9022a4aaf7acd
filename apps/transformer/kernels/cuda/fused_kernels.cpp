#include "apps/transformer/kernels/cuda/fused_kernels.hpp"

#include <ATen/ATen.h>

#include <algorithm>

#include "apps/transformer/kernels/autograd.hpp"

namespace lockstep::transformer {

struct FusedKernels::Linear : Function<Linear> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, bool rectified, const FusedKernels* kernels) {
    const at::Tensor working = weight.to(x.scalar_type());
    const at::Tensor shift = bias.to(x.scalar_type());
    at::Tensor y =
        rectified ? at::_addmm_activation(shift, x, working.t()) : at::addmm(shift, x, working.t());
    context->save_for_backward({x, weight, bias, working, rectified ? y : at::Tensor()});
    Saved<const FusedKernels*>::store(context, kernels);
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [x, weight, bias, working, rectified] = saved_tensors<5>(context);
    const GradientSum of_weight(weight);
    const GradientSum of_bias(bias);
    const at::Tensor incoming = rectified.defined()
                                    ? at::threshold_backward(gradients[0], rectified, 0)
                                    : gradients[0].contiguous();
    Saved<const FusedKernels*>::load(context)->add_product(incoming.t(), x, *of_weight);
    of_bias->add_(incoming.sum(0, false, at::kFloat));
    return {incoming.mm(working), of_weight.rest(), of_bias.rest(), {}, {}};
  }
};

/// ATen's layer norm, with the parameters' gradients kept in 32 bits whatever their type.
struct FusedKernels::Norm : Function<Norm> {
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

struct FusedKernels::DropoutAdd : Function<DropoutAdd> {
  struct Call {
    const FusedKernels* kernels;
    DropoutMask mask;
    at::ScalarType type;  ///< That of x.
    bool has_residual;
  };

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const std::optional<at::Tensor>& residual, Call call) {
    TORCH_CHECK(!residual || residual->sizes() == x.sizes(), "the residual has another shape");
    Saved<Call>::store(context, call);
    at::Tensor output = at::empty(x.sizes(), x.options().dtype(at::kFloat));
    call.kernels->apply_mask(call.mask, x.contiguous(),
                             residual ? residual->contiguous() : at::Tensor(), output);
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [kernels, mask, type, has_residual] = Saved<Call>::load(context);
    const at::Tensor& incoming = gradients[0];
    const at::Tensor outgoing = at::empty(incoming.sizes(), incoming.options().dtype(type));
    kernels->apply_mask(mask, incoming.contiguous(), {}, outgoing);
    return {outgoing, has_residual ? incoming : at::Tensor(), {}};
  }
};

/// Takes some rows at a time from hidden state to logits, loss and both gradients, so that all the
/// logits never exist at once.
struct FusedKernels::OutputLoss : Function<OutputLoss> {
  struct Call {
    const FusedKernels* kernels;
    at::Tensor bias;
    float smoothing;
    bool with_gradients;
  };

  static variable_list forward(AutogradContext* context, const at::Tensor& hidden,
                               const at::Tensor& embedding, const at::Tensor& labels,
                               const Call& call) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const std::int64_t rows = hidden.size(0);
    const std::int64_t classes = embedding.size(0);
    const std::int64_t chunk_rows = call.kernels->chunk_rows(embedding);
    TORCH_CHECK(labels.numel() == rows, "each row needs a label");

    const at::Tensor table = call.kernels->padded_table(embedding, hidden.scalar_type());
    const at::Tensor buffer = hidden.new_empty({std::min(rows, chunk_rows), table.size(0)});
    const at::TensorOptions floats = hidden.options().dtype(at::kFloat);
    const at::Tensor losses = at::empty({rows, 2}, floats);
    at::Tensor hidden_gradient;
    at::Tensor embedding_gradient;
    if (call.with_gradients) {
      hidden_gradient = at::zeros(hidden.sizes(), floats);
      embedding_gradient = at::zeros(table.sizes(), floats);
    }

    double excess = 1;
    for (std::int64_t first = 0; first < rows; first += chunk_rows) {
      const std::int64_t count = std::min(chunk_rows, rows - first);
      const auto chunk_of = [&](const at::Tensor& all) { return all.narrow(0, first, count); };
      at::Tensor logits = buffer.narrow(0, 0, count);
      call.kernels->multiply(chunk_of(hidden), table.t(), logits);
      if (call.bias.defined()) logits.narrow(1, 0, classes) += call.bias;
      excess = call.kernels->cross_entropy(logits, classes, chunk_of(labels).contiguous(),
                                           call.smoothing, chunk_of(losses));
      if (!call.with_gradients) continue;
      call.kernels->add_product(logits, table, chunk_of(hidden_gradient));
      call.kernels->add_product(logits.t(), chunk_of(hidden), embedding_gradient);
    }

    context->save_for_backward({hidden_gradient, embedding_gradient, embedding});
    Saved<double>::store(context, excess);
    const auto total = [&](int column) {
      return losses.select(1, column).sum(at::kDouble).to(at::kFloat);
    };
    variable_list results{total(0), total(1)};
    context->mark_non_differentiable({results[1]});
    return results;
  }

  /// Autograd rounds the first result to the type of `hidden`, by now with the loss scale in it.
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [hidden_gradient, embedding_gradient, embedding] = saved_tensors<3>(context);
    const at::Tensor factor = gradients[0] / Saved<double>::load(context);
    const GradientSum of_embedding(embedding);
    of_embedding->addcmul_(embedding_gradient.narrow(0, 0, embedding.size(0)), factor);
    return {hidden_gradient * factor, of_embedding.rest(), {}, {}};
  }
};

at::Tensor FusedKernels::linear(const at::Tensor& x, const Affine& layer, bool rectified) const {
  return Linear::apply(x, layer.weight, layer.bias, rectified, this);
}

at::Tensor FusedKernels::dropout(const at::Tensor& x, DropoutMask mask) const {
  return dropout_add(x, mask, {});
}

Hidden FusedKernels::add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask,
                                  const at::Tensor& residual, const Affine& norm) const {
  return {Norm::apply(dropout_add(linear(x, out, false), mask, residual), norm.weight, norm.bias)};
}

at::Tensor FusedKernels::dropout_add(const at::Tensor& x, DropoutMask mask,
                                     const at::Tensor& residual) const {
  return DropoutAdd::apply(x, if_defined(residual),
                           DropoutAdd::Call{this, mask, x.scalar_type(), residual.defined()});
}

at::Tensor FusedKernels::padded_table(const at::Tensor& embedding, at::ScalarType type) const {
  const std::int64_t over = embedding.size(0) % class_multiple();
  const at::Tensor table = embedding.to(type);
  return over == 0 ? table : at::pad(table, {0, 0, 0, class_multiple() - over});
}

Losses FusedKernels::output_loss(const at::Tensor& hidden, const OutputLayer& layer,
                                 const at::Tensor& labels, double smoothing) const {
  const variable_list losses =
      OutputLoss::apply(hidden, layer.embedding, labels,
                        OutputLoss::Call{this, layer.bias, static_cast<float>(smoothing),
                                         at::GradMode::is_enabled()});
  return {losses[0], losses[1]};
}

}  // namespace lockstep::transformer

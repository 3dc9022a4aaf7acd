#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <span>

#include "apps/transformer/kernels/autograd.hpp"
#include "apps/transformer/kernels/cpu/linear_layer.hpp"
#include "apps/transformer/kernels/cpu/simd/elements.hpp"
#include "apps/transformer/kernels/cpu/simd/logits.hpp"

// Only some rows of logits exist at once.
namespace lockstep::transformer::cpu {
namespace {

/// Each row's losses, and the gradients of their sum if `of` has places for them.
std::vector<simd::RowLoss> row_losses(const Multiplier& multiplier, const at::Tensor& hidden,
                                      const OutputLayer& output, const at::Tensor& labels,
                                      float smoothing, const LinearLayer::Gradients& of = {}) {
  TORCH_CHECK(labels.numel() == hidden.size(0), "each row needs a label");
  const auto label = labels.accessor<std::int64_t, 1>();
  const std::int64_t classes = output.embedding.size(0);
  std::vector<simd::RowLoss> losses(hidden.size(0));
  const LinearLayer layer(multiplier, hidden, {output.embedding, output.bias});
  const auto multiply = layer.product();
  const auto derive = [&](simd::Band rows, simd::Rows logits) {
    multiply(rows, logits);
    for (std::int64_t i = rows.begin; i < rows.end; ++i) {
      TORCH_CHECK(label[i] >= 0 && label[i] < classes, "a label is not in the vocabulary");
      losses[i] = simd::cross_entropy(logits[i - rows.begin], classes, label[i], smoothing);
    }
  };
  if (of.weight.data != nullptr) {
    layer.backward(of, derive, nullptr);
  } else {
    layer.for_each_band({}, derive);
  }
  return losses;
}

at::Tensor total_of(std::span<const simd::RowLoss> losses, float simd::RowLoss::* kind) {
  double total = 0;
  for (const simd::RowLoss& loss : losses) total += loss.*kind;
  return at::scalar_tensor(static_cast<float>(total), at::kFloat);
}

/// The forward pass finds the gradients too, while it has the logits.
struct OutputLoss : Function<OutputLoss> {
  struct Call {
    const Multiplier* multiplier;
    at::Tensor bias;
    float smoothing;
    bool with_gradients;
  };

  static variable_list forward(AutogradContext* context, const at::Tensor& hidden,
                               const at::Tensor& embedding, const at::Tensor& labels,
                               const Call& call) {
    LinearLayer::Gradients of;
    if (call.with_gradients) {
      const at::Tensor of_hidden = hidden.new_empty(hidden.sizes());
      const at::Tensor of_table = embedding.new_zeros(embedding.sizes());
      of = {.x = rows_of(of_hidden), .weight = rows_of(of_table)};
      context->save_for_backward({of_hidden, of_table, embedding});
    }
    const std::vector<simd::RowLoss> losses =
        row_losses(*call.multiplier, hidden, {embedding, call.bias}, labels, call.smoothing, of);
    variable_list totals{total_of(losses, &simd::RowLoss::smoothed),
                         total_of(losses, &simd::RowLoss::nll)};
    context->mark_non_differentiable({totals[1]});
    return totals;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [of_hidden, of_table, embedding] = saved_tensors<3>(context);
    const auto factor = gradients[0].item<float>();
    const GradientSum of_embedding(embedding);
    const auto* part = of_table.const_data_ptr<float>();
    auto* sum = of_embedding->data_ptr<float>();
    at::parallel_for(
        0, embedding.numel(), least_elements, [&](std::int64_t begin, std::int64_t end) {
          simd::scale_and_add(part + begin, factor, sum + begin, sum + begin, end - begin);
        });
    return {of_hidden * factor, of_embedding.rest(), {}, {}};
  }
};

}  // namespace

Losses output_loss(const Multiplier& multiplier, const at::Tensor& hidden, const OutputLayer& layer,
                   const at::Tensor& labels, float smoothing) {
  const variable_list totals = OutputLoss::apply(
      hidden, layer.embedding, labels,
      OutputLoss::Call{&multiplier, layer.bias, smoothing, at::GradMode::is_enabled()});
  return {totals[0], totals[1]};
}

at::Tensor score(const Multiplier& multiplier, const at::Tensor& hidden, const OutputLayer& layer,
                 const at::Tensor& labels) {
  at::Tensor scores = hidden.new_empty(hidden.size(0));
  std::ranges::transform(row_losses(multiplier, hidden, layer, labels, 0), scores.data_ptr<float>(),
                         [](simd::RowLoss loss) { return -loss.nll; });
  return scores;
}

BestClasses best_classes(const Multiplier& multiplier, const at::Tensor& hidden,
                         const OutputLayer& layer, std::int64_t count) {
  BestClasses best{hidden.new_empty({hidden.size(0), count}),
                   at::empty({hidden.size(0), count}, at::kLong)};
  const simd::Rows values = rows_of(best.log_probabilities);
  auto* places = best.classes.data_ptr<std::int64_t>();
  const LinearLayer linear(multiplier, hidden, {layer.embedding, layer.bias});
  const auto multiply = linear.product();
  linear.for_each_band({}, [&](simd::Band rows, simd::Rows logits) {
    multiply(rows, logits);
    for (std::int64_t i = rows.begin; i < rows.end; ++i) {
      simd::best_classes(logits[i - rows.begin], layer.embedding.size(0), count, values[i],
                         places + i * count);
    }
  });
  return best;
}

}  // namespace lockstep::transformer::cpu

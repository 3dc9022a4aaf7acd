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

static_assert(simd::tile_rows % 2 == 0, "no band may part the two rows of a label");

simd::Target target_of(const Targets& all, std::int64_t index, std::int64_t classes) {
  simd::Target target{all.labels.accessor<std::int64_t, 1>()[index],
                      static_cast<float>(all.smoothing), static_cast<float>(all.teacher_weight)};
  TORCH_CHECK(target.label >= 0 && target.label < classes, "a label is not in the vocabulary");
  if (all.teacher_weight == 0) return target;
  const std::int64_t count = all.teacher.classes.size(1);
  target.teacher_classes = {all.teacher.classes.const_data_ptr<std::int64_t>() + index * count,
                            static_cast<std::size_t>(count)};
  target.teacher_log_probabilities = rows_of(all.teacher.log_probabilities)[index];
  return target;
}

/// Each label's losses, and the gradients of their sum if `of` has places for them.
std::vector<simd::RowLoss> row_losses(const Multiplier& multiplier, const at::Tensor& hidden,
                                      const OutputLayer& output, const Targets& targets,
                                      const LinearLayer::Gradients& of = {}) {
  const std::int64_t passes = targets.passes();
  TORCH_CHECK(targets.labels.numel() * passes == hidden.size(0), "each row needs a label");
  const std::int64_t classes = output.embedding.size(0);
  const auto consistency = static_cast<float>(targets.consistency);
  std::vector<simd::RowLoss> losses(targets.labels.numel());
  const LinearLayer layer(multiplier, hidden, {output.embedding, output.bias});
  const auto multiply = layer.product();
  const auto derive = [&](simd::Band rows, simd::Rows logits) {
    multiply(rows, logits);
    std::vector<float> room(passes == 1 ? 0 : classes);
    for (std::int64_t row = 0; row < rows.size(); row += passes) {
      const std::int64_t index = (rows.begin + row) / passes;
      const simd::Target target = target_of(targets, index, classes);
      losses[index] = passes == 1
                          ? simd::cross_entropy(logits[row], classes, target)
                          : simd::paired_cross_entropy(logits[row], logits[row + 1], classes,
                                                       target, consistency, room.data());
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
    const Targets& targets;
    bool with_gradients;
  };

  static variable_list forward(AutogradContext* context, const at::Tensor& hidden,
                               const at::Tensor& embedding, const Call& call) {
    LinearLayer::Gradients of;
    if (call.with_gradients) {
      const at::Tensor of_hidden = hidden.new_empty(hidden.sizes());
      const at::Tensor of_table = embedding.new_zeros(embedding.sizes());
      of = {.x = rows_of(of_hidden), .weight = rows_of(of_table)};
      context->save_for_backward({of_hidden, of_table, embedding});
    }
    const std::vector<simd::RowLoss> losses =
        row_losses(*call.multiplier, hidden, {embedding, call.bias}, call.targets, of);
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
    return {of_hidden * factor, of_embedding.rest(), {}};
  }
};

/// `choose(row, logits, log-probabilities, classes)` writes `count` of each for one row.
BestClasses chosen_classes(const Multiplier& multiplier, const at::Tensor& hidden,
                           const OutputLayer& layer, std::int64_t count, const auto& choose) {
  BestClasses chosen{hidden.new_empty({hidden.size(0), count}),
                     at::empty({hidden.size(0), count}, at::kLong)};
  const simd::Rows values = rows_of(chosen.log_probabilities);
  auto* places = chosen.classes.data_ptr<std::int64_t>();
  const LinearLayer linear(multiplier, hidden, {layer.embedding, layer.bias});
  const auto multiply = linear.product();
  linear.for_each_band({}, [&](simd::Band rows, simd::Rows logits) {
    multiply(rows, logits);
    for (std::int64_t i = rows.begin; i < rows.end; ++i) {
      choose(i, logits[i - rows.begin], values[i], places + i * count);
    }
  });
  return chosen;
}

}  // namespace

Losses output_loss(const Multiplier& multiplier, const at::Tensor& hidden, const OutputLayer& layer,
                   const Targets& targets) {
  const variable_list totals = OutputLoss::apply(
      hidden, layer.embedding,
      OutputLoss::Call{&multiplier, layer.bias, targets, at::GradMode::is_enabled()});
  return {totals[0], totals[1]};
}

at::Tensor score(const Multiplier& multiplier, const at::Tensor& hidden, const OutputLayer& layer,
                 const at::Tensor& labels) {
  at::Tensor scores = hidden.new_empty(hidden.size(0));
  std::ranges::transform(row_losses(multiplier, hidden, layer, {labels}), scores.data_ptr<float>(),
                         [](simd::RowLoss loss) { return -loss.nll; });
  return scores;
}

BestClasses best_classes(const Multiplier& multiplier, const at::Tensor& hidden,
                         const OutputLayer& layer, std::int64_t count) {
  const auto choose = [&](std::int64_t /*row*/, const float* logits, float* values,
                          std::int64_t* places) {
    simd::best_classes(logits, layer.embedding.size(0), count, values, places);
  };
  return chosen_classes(multiplier, hidden, layer, count, choose);
}

BestClasses draw_classes(const Multiplier& multiplier, const at::Tensor& hidden,
                         const OutputLayer& layer, const Draw& draw,
                         std::span<const double> uniforms) {
  TORCH_CHECK(std::ssize(uniforms) == hidden.size(0), "each row needs a random number");
  const auto choose = [&](std::int64_t row, const float* logits, float* value,
                          std::int64_t* place) {
    const simd::Drawn drawn =
        simd::draw_class(logits, layer.embedding.size(0), draw, uniforms[row]);
    *value = drawn.log_probability;
    *place = drawn.place;
  };
  return chosen_classes(multiplier, hidden, layer, 1, choose);
}

}  // namespace lockstep::transformer::cpu

#include <algorithm>

#include "apps/transformer/kernels/cuda/arrays.hpp"
#include "apps/transformer/kernels/cuda/operations.hpp"

namespace lockstep::transformer::gpu {
namespace {

/// The logits' gradient is stored times this, since it comes before the loss scale does. It lies
/// between -1 and 1, and most of it is near 1 / classes, where fp16 has few digits left. That of
/// the divergences has no such bound, so it gets room above.
float logit_gradient_scale(const Targets& targets) {
  return targets.consistency > 0 ? 1 << 8 : 1 << 14;
}

/// Enough for the products to fill a GPU: 128 MiB of logits in half precision.
std::int64_t rows_at_once(std::int64_t classes) {
  return std::max<std::int64_t>((1 << 26) / classes / 256, 1) * 256;
}

/// The embedding in `type`, with some rows of zeros. Wide loads and the tensor cores both need each
/// row of logits to begin on a multiple of 16 bytes.
at::Tensor padded_table(const at::Tensor& embedding, at::ScalarType type) {
  const std::int64_t over = embedding.size(0) % cuda::wide;
  const at::Tensor table = embedding.to(type);
  return over == 0 ? table : at::pad(table, {0, 0, 0, cuda::wide - over});
}

/// The logits are in the type of `hidden`, or in 32 bits. The bias may be undefined.
void write_logits(const at::Tensor& hidden, const at::Tensor& table, const at::Tensor& bias,
                  const at::Tensor& logits) {
  multiply({matrix_of(hidden), matrix_of(table.t()), matrix_of(logits)});
  if (bias.defined()) logits.narrow(1, 0, bias.size(0)) += bias;
}

/// The logits are those of the targets from `first` on. It writes their smoothed and plain losses
/// to `losses`, `[all targets, 2]`, and overwrites the logits with the former's gradient.
void cross_entropy(const at::Tensor& logits, std::int64_t classes, const Targets& targets,
                   std::int64_t first, const at::Tensor& losses) {
  cuda::CrossEntropy work{.logits = logits.data_ptr(),
                          .type = real_of(logits),
                          .targets = static_cast<int>(logits.size(0) / targets.passes()),
                          .classes = static_cast<int>(classes),
                          .stride = size_of(logits, 1),
                          .labels = targets.labels.const_data_ptr<std::int64_t>() + first,
                          .smoothing = static_cast<float>(targets.smoothing),
                          .consistency = static_cast<float>(targets.consistency),
                          .teacher_weight = static_cast<float>(targets.teacher_weight),
                          .teacher_count = 0,
                          .teacher_classes = nullptr,
                          .teacher_log_probabilities = nullptr,
                          .gradient_scale = logit_gradient_scale(targets),
                          .losses = losses.data_ptr<float>() + 2 * first};
  if (targets.teacher_weight > 0) {
    const auto& [log_probabilities, best] = targets.teacher;
    TORCH_CHECK(best.size(1) <= cuda::most_teacher_classes, "the teacher names too many classes");
    work.teacher_count = size_of(best, 1);
    work.teacher_classes = best.const_data_ptr<std::int64_t>() + first * best.size(1);
    work.teacher_log_probabilities =
        log_probabilities.const_data_ptr<float>() + first * best.size(1);
  }
  cuda::launch(work);
}

/// Takes some rows at a time from hidden state to logits, loss and both gradients, so that all the
/// logits never exist at once.
struct OutputLoss : Function<OutputLoss> {
  struct Call {
    at::Tensor bias;
    const Targets& targets;
    bool with_gradients;
  };

  static variable_list forward(AutogradContext* context, const at::Tensor& hidden,
                               const at::Tensor& embedding, const Call& call) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const std::int64_t rows = hidden.size(0);
    const std::int64_t classes = embedding.size(0);
    const std::int64_t chunk_rows = rows_at_once(classes);
    const std::int64_t passes = call.targets.passes();
    TORCH_CHECK(call.targets.labels.numel() * passes == rows, "each row needs a label");

    const at::Tensor table = padded_table(embedding, hidden.scalar_type());
    const at::Tensor buffer = hidden.new_empty({std::min(rows, chunk_rows), table.size(0)});
    const at::TensorOptions floats = hidden.options().dtype(at::kFloat);
    const at::Tensor losses = at::empty({rows / passes, 2}, floats);
    at::Tensor hidden_gradient;
    at::Tensor embedding_gradient;
    if (call.with_gradients) {
      hidden_gradient = at::zeros(hidden.sizes(), floats);
      embedding_gradient = at::zeros(table.sizes(), floats);
    }

    for (std::int64_t first = 0; first < rows; first += chunk_rows) {
      const std::int64_t count = std::min(chunk_rows, rows - first);
      const auto chunk_of = [&](const at::Tensor& all) { return all.narrow(0, first, count); };
      const at::Tensor logits = buffer.narrow(0, 0, count);
      write_logits(chunk_of(hidden), table, call.bias, logits);
      cross_entropy(logits, classes, call.targets, first / passes, losses);
      if (!call.with_gradients) continue;
      add_product(logits, table, chunk_of(hidden_gradient));
      add_product(logits.t(), chunk_of(hidden), embedding_gradient);
    }

    context->save_for_backward({hidden_gradient, embedding_gradient, embedding});
    Saved<float>::store(context, logit_gradient_scale(call.targets));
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
    const at::Tensor factor = gradients[0] / Saved<float>::load(context);
    const GradientSum of_embedding(embedding);
    of_embedding->addcmul_(embedding_gradient.narrow(0, 0, embedding.size(0)), factor);
    return {hidden_gradient * factor, of_embedding.rest(), {}};
  }
};

}  // namespace

Losses output_loss(const at::Tensor& hidden, const OutputLayer& layer, const Targets& targets) {
  const variable_list losses = OutputLoss::apply(
      hidden, layer.embedding, OutputLoss::Call{layer.bias, targets, at::GradMode::is_enabled()});
  return {losses[0], losses[1]};
}

BestClasses best_classes(const at::Tensor& hidden, const OutputLayer& layer, std::int64_t count) {
  const std::int64_t rows = hidden.size(0);
  const at::Tensor table = padded_table(layer.embedding, hidden.scalar_type());
  const std::int64_t chunk_rows = rows_at_once(table.size(0));
  BestClasses best{new_floats(hidden, {rows, count}),
                   at::empty({rows, count}, hidden.options().dtype(at::kLong))};
  for (std::int64_t first = 0; first < rows; first += chunk_rows) {
    const at::Tensor logits =
        new_floats(hidden, {std::min(chunk_rows, rows - first), table.size(0)});
    write_logits(hidden.narrow(0, first, logits.size(0)), table, layer.bias, logits);
    cuda::launch(cuda::TopClasses{
        .logits = logits.const_data_ptr<float>(),
        .rows = size_of(logits, 0),
        .classes = size_of(layer.embedding, 0),
        .stride = size_of(logits, 1),
        .count = size_of(best.classes, 1),
        .log_probabilities = best.log_probabilities.data_ptr<float>() + first * count,
        .best = best.classes.data_ptr<std::int64_t>() + first * count});
  }
  return best;
}

at::Tensor exact_logits(const at::Tensor& hidden, const OutputLayer& layer) {
  const at::Tensor table = padded_table(layer.embedding, hidden.scalar_type());
  const at::Tensor logits = new_floats(hidden, {hidden.size(0), table.size(0)});
  write_logits(hidden, table, layer.bias, logits);
  return logits.narrow(1, 0, layer.embedding.size(0));
}

}  // namespace lockstep::transformer::gpu

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "apps/transformer/kernels/cpu/operations.hpp"
#include "apps/transformer/kernels/fused_kernels.hpp"

namespace lockstep::transformer {
namespace {

bool is_float(const at::Tensor& x) { return x.scalar_type() == at::kFloat; }

class CpuKernels final : public FusedKernels {
 public:
  [[nodiscard]] Hidden embed(const InputLayer& layer, const InputTokens& input, DropoutMask mask,
                             at::ScalarType /*type*/) const override {
    const at::Tensor sum = input_sum(layer, input, cpu::look_up);
    return {mask.threshold == 0 ? sum : dropout(sum, mask)};
  }

  [[nodiscard]] at::Tensor linear(const at::Tensor& x, const Affine& layer,
                                  bool rectified) const override {
    return is_float(x) ? cpu::linear(x, layer, rectified)
                       : FusedKernels::linear(x, layer, rectified);
  }

  [[nodiscard]] Hidden add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask,
                                    const at::Tensor& residual, const Affine& norm) const override {
    return is_float(x) ? Hidden{cpu::add_and_norm(x, out, mask, residual, norm)}
                       : FusedKernels::add_and_norm(x, out, mask, residual, norm);
  }

  [[nodiscard]] at::Tensor attention(const AttentionInput& input, const AttentionPattern& pattern,
                                     DropoutMask mask) const override {
    const auto widen = [](const at::Tensor& x) { return x.defined() ? x.to(at::kFloat) : x; };
    return cpu::attention({widen(input.own), widen(input.memory)}, pattern, mask)
        .to(input.own.scalar_type());
  }

  [[nodiscard]] BestClasses best_classes(const at::Tensor& hidden, const OutputLayer& layer,
                                         std::int64_t count) const override {
    if (!is_float(hidden)) return reference_kernels().best_classes(hidden, layer, count);
    const std::int64_t rows = hidden.size(0);
    const std::int64_t classes = layer.embedding.size(0);
    at::Tensor logits = hidden.new_empty({rows, classes});
    multiply(hidden, layer.embedding.t(), logits);
    if (layer.bias.defined()) logits += layer.bias;
    BestClasses best{hidden.new_empty({rows, count}), at::empty({rows, count}, at::kLong)};
    const simd::Rows input = cpu::rows_of(logits);
    const simd::Rows values = cpu::rows_of(best.log_probabilities);
    auto* places = best.classes.data_ptr<std::int64_t>();
    at::parallel_for(0, rows, 8, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        simd::best_classes(input[i], classes, count, values[i], places + i * count);
      }
    });
    return best;
  }

 private:
  [[nodiscard]] at::ScalarType working_type(at::ScalarType /*type*/) const override {
    return at::kFloat;
  }

  /// So few that a chunk is still in cache when its gradient is needed.
  [[nodiscard]] std::int64_t chunk_rows(const at::Tensor& /*embedding*/) const override {
    return 256;
  }

  void multiply(const at::Tensor& a, const at::Tensor& b, at::Tensor& product) const override {
    cpu::multiply(a, b, product);
  }

  void add_product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& sum) const override {
    if (is_float(a)) {
      cpu::multiply(a, b, sum, 1);
    } else {
      sum.add_(a.mm(b));
    }
  }

  void apply_mask(DropoutMask mask, const at::Tensor& input, const at::Tensor& residual,
                  const at::Tensor& output) const override {
    at::parallel_for(0, input.numel(), 1 << 15, [&](std::int64_t begin, std::int64_t end) {
      simd::dropout_add(mask, input.const_data_ptr<float>(),
                        residual.defined() ? residual.const_data_ptr<float>() : nullptr,
                        output.data_ptr<float>(), begin, end);
    });
  }

  [[nodiscard]] double cross_entropy(const at::Tensor& logits, std::int64_t classes,
                                     const at::Tensor& labels, float smoothing,
                                     const at::Tensor& losses) const override {
    const auto* label = labels.const_data_ptr<std::int64_t>();
    const simd::Rows rows = cpu::rows_of(logits);
    const simd::Rows results = cpu::rows_of(losses);
    at::parallel_for(0, logits.size(0), 8, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        TORCH_CHECK(label[i] >= 0 && label[i] < classes, "a label is not in the vocabulary");
        const simd::RowLoss loss = simd::cross_entropy(rows[i], classes, label[i], smoothing);
        results[i][0] = loss.smoothed;
        results[i][1] = loss.nll;
      }
    });
    return 1;
  }
};

}  // namespace

const Kernels& fused_cpu_kernels() {
  static const CpuKernels kernels;
  return kernels;
}

}  // namespace lockstep::transformer

#include "apps/transformer/kernels/cuda/arrays.hpp"
#include "apps/transformer/kernels/cuda/fused_kernels.hpp"
#include "apps/transformer/kernels/cuda/operations.hpp"

namespace lockstep::transformer {
namespace {

/// A layer of any other width is left to the general operations.
bool is_whole_packs(std::int64_t width) { return width % cuda::wide == 0; }

class GpuKernels final : public FusedKernels {
 public:
  explicit GpuKernels(int capability) : capability_(capability) {}

  [[nodiscard]] Hidden embed(const InputLayer& layer, const InputTokens& input, DropoutMask mask,
                             at::ScalarType type) const override {
    return gpu::embed(layer, input, mask, type);
  }

  [[nodiscard]] at::Tensor linear(const at::Tensor& x, const Affine& layer,
                                  bool rectified) const override {
    return is_whole_packs(layer.weight.size(0)) ? gpu::linear(x, layer, rectified)
                                                : FusedKernels::linear(x, layer, rectified);
  }

  [[nodiscard]] Hidden add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask,
                                    const at::Tensor& residual, const Affine& norm) const override {
    return is_whole_packs(residual.size(1)) && residual.size(1) <= cuda::widest_norm
               ? gpu::add_and_norm(x, out, mask, residual, norm)
               : FusedKernels::add_and_norm(x, out, mask, residual, norm);
  }

  [[nodiscard]] at::Tensor attention(const AttentionInput& input, const AttentionPattern& pattern,
                                     DropoutMask mask) const override {
    const gpu::AttentionKernel kernel = gpu::choose_attention(
        capability_, input.own.scalar_type(), input.width() / pattern.heads, pattern);
    return gpu::attention(kernel, input, pattern, mask);
  }

  [[nodiscard]] BestClasses best_classes(const at::Tensor& hidden, const OutputLayer& layer,
                                         std::int64_t count) const override {
    const std::int64_t rows = hidden.size(0);
    const at::Tensor table = padded_table(layer.embedding, hidden.scalar_type());
    at::Tensor logits = gpu::new_floats(hidden, {rows, table.size(0)});
    multiply(hidden, table.t(), logits);
    if (layer.bias.defined()) logits.narrow(1, 0, layer.bias.size(0)) += layer.bias;
    BestClasses best{gpu::new_floats(hidden, {rows, count}),
                     at::empty({rows, count}, hidden.options().dtype(at::kLong))};
    cuda::launch(cuda::TopClasses{.logits = logits.const_data_ptr<float>(),
                                  .rows = gpu::size_of(logits, 0),
                                  .classes = gpu::size_of(layer.embedding, 0),
                                  .stride = gpu::size_of(logits, 1),
                                  .count = gpu::size_of(best.classes, 1),
                                  .log_probabilities = best.log_probabilities.data_ptr<float>(),
                                  .best = best.classes.data_ptr<std::int64_t>()});
    return best;
  }

 private:
  /// Enough for the products to fill a GPU: 128 MiB of logits in half precision.
  [[nodiscard]] std::int64_t chunk_rows(const at::Tensor& embedding) const override {
    return std::max<std::int64_t>((1 << 26) / embedding.size(0) / 256, 1) * 256;
  }

  /// Wide loads and the tensor cores both need each row to begin on a multiple of 16 bytes.
  [[nodiscard]] std::int64_t class_multiple() const override { return cuda::wide; }

  void multiply(const at::Tensor& a, const at::Tensor& b, at::Tensor& product) const override {
    gpu::multiply({gpu::matrix_of(a), gpu::matrix_of(b), gpu::matrix_of(product)});
  }

  void add_product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& sum) const override {
    gpu::multiply({.a = gpu::matrix_of(a),
                   .b = gpu::matrix_of(b),
                   .result = gpu::matrix_of(sum),
                   .accumulates = true});
  }

  void apply_mask(DropoutMask mask, const at::Tensor& input, const at::Tensor& residual,
                  const at::Tensor& output) const override {
    cuda::launch(cuda::DropoutAdd{
        .mask = mask,
        .input = input.const_data_ptr(),
        .input_type = gpu::real_of(input),
        .residual = residual.defined() ? residual.const_data_ptr<float>() : nullptr,
        .output = output.data_ptr(),
        .output_type = gpu::real_of(output),
        .count = input.numel()});
  }

  [[nodiscard]] double cross_entropy(const at::Tensor& logits, std::int64_t classes,
                                     const at::Tensor& labels, float smoothing,
                                     const at::Tensor& losses) const override {
    // This gradient comes before the loss scale does. It lies between -1 and 1, and most of it is
    // near 1 / classes, where fp16 has few digits left.
    constexpr float gradient_scale = 1 << 14;
    cuda::launch(cuda::CrossEntropy{.logits = logits.data_ptr(),
                                    .type = gpu::real_of(logits),
                                    .rows = gpu::size_of(logits, 0),
                                    .classes = static_cast<int>(classes),
                                    .stride = gpu::size_of(logits, 1),
                                    .labels = labels.const_data_ptr<std::int64_t>(),
                                    .smoothing = smoothing,
                                    .gradient_scale = gradient_scale,
                                    .losses = losses.data_ptr<float>()});
    return gradient_scale;
  }

  int capability_;
};

}  // namespace

std::unique_ptr<Kernels> make_gpu_kernels(int capability) {
  return std::make_unique<GpuKernels>(capability);
}

int gpu_capability() { return cuda::compute_capability(); }

}  // namespace lockstep::transformer

#include "apps/transformer/kernels/cuda/operations.hpp"

namespace lockstep::transformer {
namespace {

bool is_whole_packs(std::int64_t width) { return width % cuda::wide == 0; }

class GpuKernels final : public Kernels {
 public:
  explicit GpuKernels(int capability) : capability_(capability) {}

  [[nodiscard]] Hidden embed(const InputLayer& layer, const InputTokens& input, DropoutMask mask,
                             at::ScalarType type) const override {
    return gpu::embed(layer, input, mask, type);
  }

  [[nodiscard]] at::Tensor linear(const at::Tensor& x, const Affine& layer,
                                  bool rectified) const override {
    return is_whole_packs(layer.weight.size(0)) ? gpu::linear(x, layer, rectified)
                                                : gpu::linear_of_any_width(x, layer, rectified);
  }

  [[nodiscard]] Hidden layer_norm(const at::Tensor& x, const Affine& norm) const override {
    return {.exact = gpu::layer_norm(x, norm), .sum = x};
  }

  [[nodiscard]] Hidden add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask,
                                    const Hidden& input, const Affine& norm) const override {
    const std::int64_t width = out.weight.size(0);
    if (is_whole_packs(width) && width <= cuda::widest_norm) {
      return gpu::add_and_norm(x, out, mask, input, norm);
    }
    const Hidden y =
        layer_norm(gpu::dropout_add(linear(x, out, false), mask, input.residual()), norm);
    return input.sum.defined() ? y : Hidden{y.exact};
  }

  [[nodiscard]] at::Tensor dropout(const at::Tensor& x, DropoutMask mask) const override {
    return gpu::dropout_add(x, mask);
  }

  [[nodiscard]] at::Tensor attention(const AttentionInput& input, const AttentionPattern& pattern,
                                     DropoutMask mask) const override {
    const gpu::AttentionKernel kernel = gpu::choose_attention(
        capability_, input.own.scalar_type(), input.width() / pattern.heads, pattern);
    return gpu::attention(kernel, input, pattern, mask);
  }

  [[nodiscard]] Losses output_loss(const at::Tensor& hidden, const OutputLayer& layer,
                                   const Targets& targets) const override {
    return gpu::output_loss(hidden, layer, targets);
  }

  [[nodiscard]] BestClasses best_classes(const at::Tensor& hidden, const OutputLayer& layer,
                                         std::int64_t count) const override {
    return gpu::best_classes(hidden, layer, count);
  }

  [[nodiscard]] BestClasses draw_classes(const at::Tensor& hidden, const OutputLayer& layer,
                                         const Draw& draw,
                                         std::span<const double> uniforms) const override {
    return draw_from(gpu::exact_logits(hidden, layer).log_softmax(1), draw, uniforms);
  }

 private:
  int capability_;
};

}  // namespace

std::unique_ptr<Kernels> make_gpu_kernels(int capability) {
  return std::make_unique<GpuKernels>(capability);
}

int gpu_capability() { return cuda::compute_capability(); }

}  // namespace lockstep::transformer

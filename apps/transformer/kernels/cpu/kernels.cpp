#include "apps/transformer/kernels/cpu/operations.hpp"

namespace lockstep::transformer {
namespace {

class CpuKernels final : public Kernels {
 public:
  using Owned = std::shared_ptr<const cpu::Multiplier>;

  /// One multiplier is for the output layer, and the other for all the rest.
  CpuKernels(Owned layers, Owned output) : layers_(std::move(layers)), output_(std::move(output)) {}

  [[nodiscard]] at::ScalarType tensor_type(at::ScalarType /*type*/) const override {
    return at::kFloat;
  }

  [[nodiscard]] std::shared_ptr<const Kernels> for_fixed_weights() const override {
    return std::make_shared<CpuKernels>(cpu::caching_multiplier(*layers_),
                                        cpu::caching_multiplier(*output_));
  }

  [[nodiscard]] Hidden embed(const InputLayer& layer, const InputTokens& input, DropoutMask mask,
                             at::ScalarType /*type*/) const override {
    return {cpu::dropout(cpu::embed(layer, input), mask)};
  }

  [[nodiscard]] at::Tensor linear(const at::Tensor& x, const Affine& layer,
                                  bool rectified) const override {
    return cpu::linear(*layers_, {x}, layer, rectified);
  }

  [[nodiscard]] at::Tensor linear_after_norm(const Hidden& x, const Affine& layer,
                                             bool rectified) const override {
    return cpu::linear(*layers_, x, layer, rectified);
  }

  [[nodiscard]] at::Tensor activate(const at::Tensor& x, Activation activation) const override {
    return cpu::activate(x, activation);
  }

  [[nodiscard]] at::Tensor attention(const AttentionInput& input, const AttentionPattern& pattern,
                                     DropoutMask mask) const override {
    return cpu::attention(input, pattern, mask);
  }

  [[nodiscard]] at::Tensor dropout(const at::Tensor& x, DropoutMask mask) const override {
    return cpu::dropout(x, mask);
  }

  [[nodiscard]] Hidden layer_norm(const at::Tensor& x, const Affine& norm) const override {
    return cpu::layer_norm(x, norm);
  }

  [[nodiscard]] Hidden add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask,
                                    const Hidden& input, const Affine& norm) const override {
    return cpu::add_and_norm(*layers_, x, out, mask, input, norm);
  }

  [[nodiscard]] Losses output_loss(const at::Tensor& hidden, const OutputLayer& layer,
                                   const Targets& targets) const override {
    return cpu::output_loss(*output_, hidden, layer, targets);
  }

  [[nodiscard]] at::Tensor score(const at::Tensor& hidden, const OutputLayer& layer,
                                 const at::Tensor& labels) const override {
    return cpu::score(*output_, hidden, layer, labels);
  }

  [[nodiscard]] BestClasses best_classes(const at::Tensor& hidden, const OutputLayer& layer,
                                         std::int64_t count) const override {
    return cpu::best_classes(*output_, hidden, layer, count);
  }

  [[nodiscard]] BestClasses draw_classes(const at::Tensor& hidden, const OutputLayer& layer,
                                         const Draw& draw,
                                         std::span<const double> uniforms) const override {
    return cpu::draw_classes(*output_, hidden, layer, draw, uniforms);
  }

 private:
  Owned layers_;
  Owned output_;
};

CpuKernels make_cpu_kernels(at::ScalarType type) {
  if (type == at::kFloat) return {cpu::portable_multiplier(), cpu::portable_multiplier()};
  // The gradient of the logits comes before the loss scale does, and is too small for fp16.
  if (type == at::kHalf) return {cpu::rounding_multiplier(type), cpu::portable_multiplier()};
  CpuKernels::Owned bf16 = cpu::native_bf16_multiplier();
  if (!bf16) bf16 = cpu::rounding_multiplier(type);
  return {bf16, bf16};
}

template <at::ScalarType Type>
const Kernels& cpu_kernels_in() {
  static const CpuKernels kernels = make_cpu_kernels(Type);
  return kernels;
}

}  // namespace

const Kernels& fused_cpu_kernels(at::ScalarType type) {
  if (type == at::kBFloat16) return cpu_kernels_in<at::kBFloat16>();
  return type == at::kHalf ? cpu_kernels_in<at::kHalf>() : cpu_kernels_in<at::kFloat>();
}

}  // namespace lockstep::transformer

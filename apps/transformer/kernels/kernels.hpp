#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "apps/transformer/kernels/activation.hpp"
#include "apps/transformer/kernels/draw.hpp"
#include "apps/transformer/kernels/dropout_mask.hpp"

namespace lockstep::transformer {

/// Where each sentence begins among the rows of a packed tensor, and where the last one ends.
using Offsets = std::vector<std::int64_t>;

inline std::int64_t length_of(const Offsets& offsets, std::size_t sentence) {
  return offsets[sentence + 1] - offsets[sentence];
}

inline std::int64_t longest_of(const Offsets& offsets) {
  std::int64_t most = 0;
  for (std::size_t i = 0; i + 1 < offsets.size(); ++i) most = std::max(most, length_of(offsets, i));
  return most;
}

/// Sentence i's queries attend to sentence i's keys. It may have no queries, but must have keys.
struct AttentionPattern {
  Offsets queries;
  Offsets keys;
  std::int64_t heads = 1;
  bool causal = false;  ///< Whether a query sees only the keys up to its own position.
  /// The same in the forms that the GPU's kernels read. They upload each once for all layers.
  mutable struct {
    at::Tensor tiles;
    at::Tensor offsets;
  } on_device{};
};

/// The parameters of a linear layer or of a layer norm.
struct Affine {
  at::Tensor weight;
  at::Tensor bias;
};

/// What a sublayer reads, in 32 bits. A kernel that writes it may also write the copy that the next
/// product reads, and then adds up the gradients of the two itself.
struct Hidden {
  at::Tensor exact;
  at::Tensor rounded{};  ///< May be undefined.
  /// If it is defined, `exact` is this times the norm's weight plus its bias. The norm keeps it for
  /// its backward pass, so a product need not keep `exact` as well.
  at::Tensor normal{};
  Affine norm{};
  /// What went into the norm. Only a pre-norm model keeps it, since that is its residual.
  at::Tensor sum{};

  [[nodiscard]] const at::Tensor& residual() const { return sum.defined() ? sum : exact; }
};

/// What the encoder or the decoder reads, on the host.
struct InputTokens {
  /// In place of a token, where the decoder has no previous one.
  static constexpr int start = -1;

  std::vector<int> tokens;
  std::vector<int> positions;
};

/// A token's input is `scale * table[token] + sinusoids[position]`.
struct InputLayer {
  at::Tensor table;
  at::Tensor sinusoids;
  double scale = 1;
  at::Tensor start{};  ///< A constant that stands for the start's row. Undefined means zeros.
};

/// What attention reads. Q, K and V stay side by side, as the products leave them, so that their
/// gradients need not be joined.
struct AttentionInput {
  /// Views of Q, K and V.
  [[nodiscard]] std::array<at::Tensor, 3> split() const;
  /// That of each of the three.
  [[nodiscard]] std::int64_t width() const { return own.size(1) / (memory.defined() ? 1 : 3); }

  at::Tensor own;       ///< Q, and then K and V unless `memory` has them.
  at::Tensor memory{};  ///< K and V, or undefined.
};

/// The logits are `hidden * embedding^T + bias`.
struct OutputLayer {
  at::Tensor embedding;
  at::Tensor bias{};  ///< A constant, or undefined.
};

/// Of all classes for each row, in 32 bits.
at::Tensor log_probabilities(const at::Tensor& hidden, const OutputLayer& layer);

/// Each is `[rows, count]`, with the likeliest class first.
struct BestClasses {
  at::Tensor log_probabilities;
  at::Tensor classes;
};

/// `Kernels::draw_classes` in ATen, from the log-probabilities of `all` classes.
BestClasses draw_from(const at::Tensor& all, const Draw& draw, std::span<const double> uniforms);

/// What the logits are trained towards. Its tensors are dense.
struct Targets {
  /// How many neighbouring rows predict each label.
  [[nodiscard]] std::int64_t passes() const { return consistency > 0 ? 2 : 1; }

  at::Tensor labels;
  double smoothing = 0;
  /// If it is not 0, each label has two rows. With their distributions p and q, the loss gains this
  /// times KL(p | q) + KL(q | p).
  double consistency = 0;
  /// This share of the target goes from the smoothed label to a teacher's classes, in proportion
  /// to their probabilities. The teacher has a row for each label.
  double teacher_weight = 0;
  BestClasses teacher{};
};

struct Losses {
  at::Tensor smoothed;  ///< All that `Targets` asks for, summed over the rows.
  at::Tensor nll;       ///< That of the labels alone, without a gradient.
};

inline constexpr double norm_epsilon = 1e-5;

/// Whether LibTorch lets a GPU round the operands of a 32-bit product for its tensor cores.
inline bool allows_tf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
}

/// The operations that a Transformer spends its time in. All tensors are packed, `[tokens, width]`,
/// and all results but the last three are differentiable. The first argument's type is the
/// precision to compute in. Parameters may be in that type or in 32 bits.
class Kernels {
 public:
  virtual ~Kernels() = default;

  /// The type in which they take the tensors of a model whose products are in `type`.
  [[nodiscard]] virtual at::ScalarType tensor_type(at::ScalarType type) const { return type; }

  /// Kernels with the same results, for one thread and without gradients. The weights must not
  /// change while they exist, so that they can keep what they derive from them.
  [[nodiscard]] virtual std::shared_ptr<const Kernels> for_fixed_weights() const {
    return {std::shared_ptr<void>(), this};
  }

  /// The dropout of the layer's input, for products in `type`.
  [[nodiscard]] virtual Hidden embed(const InputLayer& layer, const InputTokens& input,
                                     DropoutMask mask, at::ScalarType type) const = 0;

  /// x * weight^T + bias, and then a ReLU if it is `rectified`.
  [[nodiscard]] virtual at::Tensor linear(const at::Tensor& x, const Affine& layer,
                                          bool rectified) const = 0;

  /// The same, for an `x` that has its `normal`.
  [[nodiscard]] virtual at::Tensor linear_after_norm(const Hidden& x, const Affine& layer,
                                                     bool rectified) const {
    return linear(x.exact, layer, rectified);
  }

  /// By default, it is ATen's.
  [[nodiscard]] virtual at::Tensor activate(const at::Tensor& x, Activation activation) const;

  /// Scaled dot-product attention with the heads side by side in each row. `mask` drops weights.
  [[nodiscard]] virtual at::Tensor attention(const AttentionInput& input,
                                             const AttentionPattern& pattern,
                                             DropoutMask mask) const = 0;

  /// The result is in 32 bits.
  [[nodiscard]] virtual at::Tensor dropout(const at::Tensor& x, DropoutMask mask) const = 0;

  /// How a pre-norm stack begins. `x` is in 32 bits, and becomes the result's `sum`.
  [[nodiscard]] virtual Hidden layer_norm(const at::Tensor& x, const Affine& norm) const = 0;

  /// How each sublayer ends: norm(dropout(out(x)) + input.residual()). The result has a `sum` if
  /// the sublayer's input has one.
  [[nodiscard]] virtual Hidden add_and_norm(const at::Tensor& x, const Affine& out,
                                            DropoutMask mask, const Hidden& input,
                                            const Affine& norm) const = 0;

  /// The cross-entropy of the logits.
  [[nodiscard]] virtual Losses output_loss(const at::Tensor& hidden, const OutputLayer& layer,
                                           const Targets& targets) const = 0;

  /// The log-probability of each row's label. By default, it is ATen's.
  [[nodiscard]] virtual at::Tensor score(const at::Tensor& hidden, const OutputLayer& layer,
                                         const at::Tensor& labels) const;

  /// `count` is at most the number of classes. A row with a NaN gets NaN.
  [[nodiscard]] virtual BestClasses best_classes(const at::Tensor& hidden, const OutputLayer& layer,
                                                 std::int64_t count) const = 0;

  /// One class for each row, with its log-probability in the model. `uniforms` are on the host.
  [[nodiscard]] virtual BestClasses draw_classes(const at::Tensor& hidden, const OutputLayer& layer,
                                                 const Draw& draw,
                                                 std::span<const double> uniforms) const = 0;
};

/// Plain compositions of ATen operations, for any device.
const Kernels& reference_kernels();

/// Kernels whose products round their operands to `type`. All their tensors are in 32 bits, and so
/// are the parameters. With products in 32 bits too, they give the same bits on any processor and
/// any number of threads.
const Kernels& fused_cpu_kernels(at::ScalarType type = at::kFloat);

/// CUDA kernels and cuBLAS's products, for a GPU of this compute capability, such as 90. They run
/// on the current device. The model's width, and that of a head, must be a multiple of 8.
std::unique_ptr<Kernels> make_gpu_kernels(int capability);

/// The first compute capability with tensor cores for bf16 and TF32.
inline constexpr int ampere = 80;

/// The compute capability of the current device.
int gpu_capability();

/// Those for this process's GPU.
inline const Kernels& fused_gpu_kernels() {
  static const std::unique_ptr<Kernels> kernels = make_gpu_kernels(gpu_capability());
  return *kernels;
}

/// Compares each operation, forward and backward, with the reference on a small input. Throws
/// `Error` at the first that differs by more than rounding, or that fails.
void check_kernels(const Kernels& kernels, at::Device device, at::ScalarType type,
                   std::int64_t head_width);

}  // namespace lockstep::transformer

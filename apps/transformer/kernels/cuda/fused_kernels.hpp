#pragma once

#include "apps/transformer/kernels/kernels.hpp"

namespace lockstep::transformer {

/// The operations of any width and their backward passes, over the launches that a GPU supplies.
class FusedKernels : public Kernels {
 public:
  [[nodiscard]] at::Tensor linear(const at::Tensor& x, const Affine& layer,
                                  bool rectified) const override;
  [[nodiscard]] at::Tensor dropout(const at::Tensor& x, DropoutMask mask) const final;
  [[nodiscard]] Hidden add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask,
                                    const at::Tensor& residual, const Affine& norm) const override;
  [[nodiscard]] Losses output_loss(const at::Tensor& hidden, const OutputLayer& layer,
                                   const at::Tensor& labels, double smoothing) const final;

 protected:
  /// How many rows of logits exist at once.
  [[nodiscard]] virtual std::int64_t chunk_rows(const at::Tensor& embedding) const = 0;

  /// A row of logits is padded to a multiple of this.
  [[nodiscard]] virtual std::int64_t class_multiple() const = 0;

  /// The embedding in `type`, with rows of zeros for that padding.
  [[nodiscard]] at::Tensor padded_table(const at::Tensor& embedding, at::ScalarType type) const;

  /// product = a * b. The product is in their type or in 32 bits.
  virtual void multiply(const at::Tensor& a, const at::Tensor& b, at::Tensor& product) const = 0;

  /// sum += a * b, in 32 bits whatever the type of `a` and `b`.
  virtual void add_product(const at::Tensor& a, const at::Tensor& b,
                           const at::Tensor& sum) const = 0;

  /// output = dropout(input) + residual, all dense. The residual may be undefined.
  virtual void apply_mask(DropoutMask mask, const at::Tensor& input, const at::Tensor& residual,
                          const at::Tensor& output) const = 0;

  /// Writes each row's smoothed and plain loss to `losses`, `[rows, 2]`, and overwrites the logits
  /// with the former's gradient. Returns the factor that this gradient is too large by.
  [[nodiscard]] virtual double cross_entropy(const at::Tensor& logits, std::int64_t classes,
                                             const at::Tensor& labels, float smoothing,
                                             const at::Tensor& losses) const = 0;

 private:
  struct Linear;
  struct Norm;
  struct DropoutAdd;
  struct OutputLoss;

  [[nodiscard]] at::Tensor dropout_add(const at::Tensor& x, DropoutMask mask,
                                       const at::Tensor& residual) const;
};

}  // namespace lockstep::transformer

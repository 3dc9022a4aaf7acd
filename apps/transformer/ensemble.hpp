#pragma once

#include <memory>
#include <span>
#include <vector>

#include "apps/transformer/transformer.hpp"

namespace lockstep::transformer {

/// Models of one vocabulary that predict together, by the mean of their logits. That mean is one
/// product, of their states side by side with their tables side by side, so the kernels of a single
/// output layer serve it. An ensemble of one gives that model's own bits.
class Ensemble {
 public:
  /// Unless all members can use the fused kernels, none does.
  explicit Ensemble(std::span<const nmt::ModelConfig> configs);
  /// It must outlive the ensemble.
  explicit Ensemble(Transformer& only) : module_(std::shared_ptr<void>(), &only), members_{&only} {}

  /// The only member, or else a module with each as its `nmt::member_name`.
  [[nodiscard]] const std::shared_ptr<Module>& module() const { return module_; }
  [[nodiscard]] const std::vector<Transformer*>& members() const { return members_; }
  [[nodiscard]] const Kernels& kernels() const { return members_.front()->kernels(); }

  /// It copies the members' tables, if there are several.
  [[nodiscard]] OutputLayer output_layer() const;
  /// What that layer reads, from the states of each member.
  static at::Tensor joined(const std::vector<at::Tensor>& states);

  /// For each target token of a batch: its log-probability, or the likeliest tokens in its place.
  [[nodiscard]] at::Tensor score(const torch::Tensors& batch) const;
  [[nodiscard]] BestClasses predict(const torch::Tensors& batch, std::int64_t count) const;

 private:
  [[nodiscard]] at::Tensor states(const torch::Tensors& batch) const;

  std::shared_ptr<Module> module_;
  std::vector<Transformer*> members_;
};

}  // namespace lockstep::transformer

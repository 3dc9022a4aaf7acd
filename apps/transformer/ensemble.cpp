#include "apps/transformer/ensemble.hpp"

#include <algorithm>

namespace lockstep::transformer {

Ensemble::Ensemble(std::span<const nmt::ModelConfig> configs)
    : module_(std::make_shared<Module>()) {
  const bool fused = std::ranges::all_of(configs, &nmt::ModelConfig::uses_fused_kernels);
  for (nmt::ModelConfig config : configs) {
    config.fused_kernels = fused;
    const auto member = std::make_shared<Transformer>(config);
    module_->register_module(nmt::member_name(members_.size()), member);
    members_.push_back(member.get());
    if (configs.size() == 1) module_ = member;
  }
}

OutputLayer Ensemble::output_layer() const {
  if (members_.size() == 1) return members_.front()->output_layer();
  std::vector<at::Tensor> tables;
  at::Tensor bias;
  for (const Transformer* member : members_) {
    const OutputLayer own = member->output_layer();
    tables.push_back(own.embedding.detach());
    if (!own.bias.defined()) continue;
    const at::Tensor share = own.bias * (1 / static_cast<double>(members_.size()));
    bias = bias.defined() ? bias + share : share;
  }
  return {at::cat(tables, 1), bias};
}

at::Tensor Ensemble::joined(const std::vector<at::Tensor>& states) {
  if (states.size() == 1) return states.front();
  return at::cat(states, 1) * (1 / static_cast<double>(states.size()));
}

at::Tensor Ensemble::score(const torch::Tensors& batch) const {
  const at::Tensor hidden = states(batch);
  return kernels().score(hidden, output_layer(), labels_of(batch, hidden.device()));
}

BestClasses Ensemble::predict(const torch::Tensors& batch, std::int64_t count) const {
  const at::NoGradGuard no_grad;
  const OutputLayer layer = output_layer();
  return kernels().best_classes(states(batch), layer, std::min(count, layer.embedding.size(0)));
}

at::Tensor Ensemble::states(const torch::Tensors& batch) const {
  std::vector<at::Tensor> each;
  each.reserve(members_.size());
  for (Transformer* member : members_) each.push_back(member->states(batch));
  return joined(each);
}

}  // namespace lockstep::transformer

#include "src/torch/bound_module.hpp"

#include <algorithm>

namespace lockstep::torch {

BoundModule::BoundModule(std::shared_ptr<::torch::nn::Module> module, at::Device device,
                         at::ScalarType rounded)
    : module_(std::move(module)), device_(device), rounded_(rounded), tensors_(*module_) {
  tensors_.require_own_memory();
  for (const std::shared_ptr<::torch::nn::Module>& part : module_->modules()) {
    if (module_->is_training() && !part->is_training()) never_training_.push_back(part);
    if (auto script = std::dynamic_pointer_cast<ScriptModule>(part)) scripts_.push_back(script);
  }
}

ModelSpec BoundModule::spec() const {
  ModelSpec spec;
  for (const NamedTensor& named : tensors_.parameters) spec.parameters.push_back(named.spec());
  for (const NamedTensor& named : tensors_.buffers) spec.buffers.push_back(named.spec());
  return spec;
}

void BoundModule::initialize(const ModelMemory& host) const {
  const at::NoGradGuard no_grad;
  for (const auto& [tensor, flat] : bindings_in(host, at::kCPU)) flat.copy_(tensor);
}

void BoundModule::bind(const ModelMemory& device) {
  module_->to(device_);
  bindings_ = bindings_in(device, device_);
  for (const auto& [tensor, flat] : bindings_) tensor.set_data(flat);
  for (std::size_t i = 0; i < parameters().size(); ++i) {
    places_[parameters()[i].tensor.unsafeGetTensorImpl()] = i;
    if (!device.rounded.empty()) parameters()[i].tensor.set_grad_dtype(at::kFloat);
  }
}

std::size_t BoundModule::last_index_of(std::span<const at::Tensor> tensors) const {
  std::size_t last = 0;
  for (const at::Tensor& tensor : tensors) {
    const auto found = places_.find(tensor.unsafeGetTensorImpl());
    if (found == places_.end()) {
      throw UsageError("await_weights was given a tensor that is not a parameter");
    }
    last = std::max(last, found->second);
  }
  return last;
}

void BoundModule::begin_pass(bool training) {
  for (const auto& script : scripts_) script->reclaim_buffers(/*keep_values=*/false);
  // On a GPU, an RNN's `flatten_parameters()` moves them.
  for (const Binding& binding : bindings_) {
    if (binding.moved()) binding.tensor.set_data(binding.flat);
  }
  module_->train(training);
  for (const auto& part : never_training_) part->train(false);
  versions_.clear();
  for (const NamedTensor& named : tensors_.parameters) versions_.push_back(named.tensor._version());
}

void BoundModule::end_pass() {
  for (std::size_t i = 0; i < versions_.size(); ++i) {
    // Other replicas read the same weights, or never see this one's copy of them.
    if (bindings_[i].moved() || bindings_[i].tensor._version() == versions_[i]) continue;
    throw UsageError("the module wrote to its parameter '" + tensors_.parameters[i].name +
                     "', which only the optimizer may do");
  }
  for (const auto& script : scripts_) script->reclaim_buffers(/*keep_values=*/true);
  const at::NoGradGuard no_grad;
  for (const Binding& buffer : std::span(bindings_).subspan(tensors_.parameters.size())) {
    if (buffer.moved()) buffer.flat.copy_(buffer.tensor);
  }
}

std::vector<BoundModule::Binding> BoundModule::bindings_in(const ModelMemory& memory,
                                                           at::Device device) const {
  std::vector<const void*> addresses(memory.parameters.begin(), memory.parameters.end());
  addresses.insert(addresses.end(), memory.rounded.begin(), memory.rounded.end());
  addresses.insert(addresses.end(), memory.buffers.begin(), memory.buffers.end());
  std::vector<Binding> all;
  for (const auto& [name, tensor] : tensors_.all()) {
    const at::ScalarType type =
        all.size() < memory.rounded.size() ? rounded_ : tensor.scalar_type();
    all.push_back({tensor, view_of(addresses[all.size()], tensor.sizes(), type, device)});
  }
  return all;
}

}  // namespace lockstep::torch

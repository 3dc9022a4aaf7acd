#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "src/torch/script_module.hpp"
#include "src/torch/tensors.hpp"

namespace lockstep::torch {

/// A module whose tensors point into the replica's flat buffers, and are kept pointing there.
class BoundModule {
 public:
  /// `rounded` is the type of `ModelMemory::rounded`.
  BoundModule(std::shared_ptr<::torch::nn::Module> module, at::Device device,
              at::ScalarType rounded);

  [[nodiscard]] const std::vector<NamedTensor>& parameters() const { return tensors_.parameters; }

  /// The largest index in `parameters` of any of `tensors`. Throws `UsageError` for another tensor.
  [[nodiscard]] std::size_t last_index_of(std::span<const at::Tensor> tensors) const;

  /// As those of `Model`.
  [[nodiscard]] ModelSpec spec() const;
  void initialize(const ModelMemory& host) const;
  void bind(const ModelMemory& device);

  /// Sets the mode, and mends what the module has moved elsewhere since the last pass.
  void begin_pass(bool training);
  /// Keeps the values of buffers that got new memory. Throws `UsageError` if the module has written
  /// to a parameter.
  void end_pass();

 private:
  struct Binding {
    at::Tensor tensor;
    at::Tensor flat;

    [[nodiscard]] bool moved() const { return tensor.const_data_ptr() != flat.const_data_ptr(); }
  };

  /// The parameters, then the buffers.
  [[nodiscard]] std::vector<Binding> bindings_in(const ModelMemory& memory,
                                                 at::Device device) const;

  std::shared_ptr<::torch::nn::Module> module_;
  at::Device device_;
  at::ScalarType rounded_;
  ModuleTensors tensors_;
  std::vector<std::shared_ptr<::torch::nn::Module>> never_training_;
  std::vector<std::shared_ptr<ScriptModule>> scripts_;
  std::vector<Binding> bindings_;
  std::unordered_map<const c10::TensorImpl*, std::size_t> places_;
  std::vector<std::int64_t> versions_;  ///< Of the parameters, as the pass found them.
};

}  // namespace lockstep::torch

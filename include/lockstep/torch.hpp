#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "lockstep/model.hpp"
#include "lockstep/tensor.hpp"

namespace torch::jit {
struct Module;
}

/// Makes a `Model` of any `torch::nn::Module`. Link `lockstep::torch`.
namespace lockstep::torch {

/// A batch, as the loss function gets it: on the replica's device.
using Tensors = std::map<std::string, at::Tensor>;

struct Loss {
  at::Tensor sum{};              ///< One element: the sum over the samples, not their mean.
  std::int64_t sample_size = 0;  ///< What the gradient is later divided by.
  Tensors metrics{};             ///< One element each, for `BatchResult::metrics`.
  Tensors gathered{};            ///< Of any size, for `BatchResult::gathered`.
};

using LossFunction = std::function<Loss(const Tensors& batch, RandomKey key)>;

/// A stretch of one parameter, for an optimizer of your own. See `OptimizerSlice`.
struct TensorSlice {
  at::Tensor weights{};             ///< Change it in place.
  at::Tensor gradient{};            ///< Averaged and clipped.
  std::vector<at::Tensor> state{};  ///< Change these in place too.
  double lr = 0;
  std::int64_t step = 1;
  std::map<std::string, double> options{};
};

/// A module, built on the CPU, and how to get its loss on a batch. The adapter sets training or
/// evaluation mode and autocast, and seeds LibTorch's generators from `key`, before it calls
/// `loss`. It runs the backward pass after. The module must not write to its own parameters, as an
/// `Embedding` with a `max_norm` does. A submodule that is built in evaluation mode, within a
/// module that is not, stays in that mode.
struct Trainable {
  std::shared_ptr<::torch::nn::Module> module{};
  LossFunction loss{};
  /// The tensors of a batch that stay on the CPU: lengths, say. Reading a tensor that is on a GPU
  /// means waiting for all the work that is queued there.
  std::set<std::string> host_tensors{};
  /// Further losses by name, such as that of a GAN's discriminator.
  std::map<std::string, LossFunction> objectives{};
  /// Whether the losses call `await_weights` before they first use each parameter. The first layers
  /// can then run while the others' weights are still arriving.
  bool awaits_weights = false;
  /// Whether all parameters may be in the type that autocast computes in, so that no batch casts
  /// them. The module must then widen any that it needs in 32 bits, such as a norm's. Gradients are
  /// still summed in 32 bits. See `Model::takes_rounded_weights`.
  bool takes_rounded_weights = false;

  /// The `Extensions` of the same names, on tensors that are on the replica's device. They run
  /// without gradients. A call and `evaluate_set` also run seeded, under autocast and in evaluation
  /// mode. A call's arguments come from `to_batch`, and its reply is for `from_batch`.
  std::map<std::string, std::function<Tensors(const Tensors& arguments, Peers& peers)>> calls{};
  /// It gets the mean gradient of each parameter that will be stepped, before clipping.
  std::function<Metrics(const Tensors& gradients)> before_step{};
  std::map<std::string, std::function<void(const TensorSlice& slice)>> optimizers{};
  std::function<BatchResult(std::span<const Tensors> batches, RandomKey key)> evaluate_set{};
  std::map<std::string, std::function<void(SyncRound& round)>> sync_rules{};

  /// LibTorch's own kernels are not portable, except for those that round once an element.
  Arithmetic arithmetic{};
  /// See `ModelSpec::lends_gradients`. A parameter's `grad()` is then undefined between passes.
  bool lends_gradients = false;

  /// A second module that the losses may use, and that nothing trains, such as a teacher. It stays
  /// in evaluation mode, and its tensors are `ModelSpec::constants`. It shares none with `module`.
  std::shared_ptr<::torch::nn::Module> frozen{};
  /// If it is set, only the first replica calls it, for the values that `load_state` gives
  /// `frozen`.
  std::function<TensorMap()> frozen_state{};
};

/// A factory for `serve_if_replica`. `build` gets the coordinator's config. It runs with LibTorch's
/// generator seeded, so that the initial weights follow from the run's seed.
ModelFactory model(std::function<Trainable(const std::string& config)> build);

/// The short form, for a module that is built from nothing. Its `loss(batch)` returns a pair: the
/// summed loss, and the sample size.
template <class Module>
ModelFactory model() {
  return model([](const std::string& /*config*/) {
    const auto module = std::make_shared<Module>();
    return Trainable{module, [module](const Tensors& batch, RandomKey /*key*/) {
                       const auto [sum, sample_size] = module->loss(batch);
                       return Loss{sum, sample_size};
                     }};
  });
}

/// A TorchScript module as a `torch::nn::Module`, for `Trainable::module` or as a part of one. The
/// two share their parameters and buffers, and the script follows the other's mode.
std::shared_ptr<::torch::nn::Module> wrap(const ::torch::jit::Module& script);

/// For `Trainable::awaits_weights`, on the loss function's own thread. It covers a parameter, or
/// all of a submodule's, and those that the module lists before them. Elsewhere it does nothing.
void await_weights(const at::Tensor& parameter);
void await_weights(const ::torch::nn::Module& part);

/// The type that autocast computes in.
constexpr at::ScalarType scalar_type(Precision precision) {
  if (precision == Precision::fp32 || precision == Precision::tf32) return at::kFloat;
  return precision == Precision::bf16 ? at::kBFloat16 : at::kHalf;
}

/// A CPU tensor on `device`. Unlike `Tensor::to`, it does not wait for the GPU's queued work.
at::Tensor upload(const at::Tensor& tensor, at::Device device);

/// Packs tensors for `Coordinator::step`. The format is safetensors, so `to_safetensors` makes the
/// same batches without LibTorch.
Batch to_batch(const Tensors& tensors);
/// The reverse, on the CPU. Throws `UsageError` for bytes that are no such batch.
Tensors from_batch(ByteView batch);

/// Copies for `Peers`. The second is on the CPU.
HostTensor to_host(const at::Tensor& tensor);
at::Tensor from_host(const HostTensor& tensor);

/// A copy of a module's parameters and buffers, for `Coordinator::set_model_state`. A tied tensor
/// is listed under its first name.
TensorMap state_of(const ::torch::nn::Module& module);

/// Copies `Coordinator::model_state` into a module. If the two do not match, it throws `UsageError`
/// and changes nothing.
void load_state(::torch::nn::Module& module, const TensorMap& state);

}  // namespace lockstep::torch

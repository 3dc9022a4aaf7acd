#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include "lockstep/torch.hpp"
#include "src/torch/bound_module.hpp"
#include "src/torch/frozen_module.hpp"
#include "src/torch/runtime.hpp"
#include "src/torch/threads.hpp"
#include "src/torch/transfers.hpp"

namespace lockstep::torch {
namespace {

namespace autograd = ::torch::autograd;

/// Where `await_weights` goes. It is empty unless a training pass is under way on this thread.
thread_local std::function<void(std::span<const at::Tensor>)> await_in_pass;

class GradientHook final : public autograd::PostAccumulateGradHook {
 public:
  explicit GradientHook(std::function<void()> on_final) : on_final_(std::move(on_final)) {}
  void operator()(const autograd::Variable& /*parameter*/) override { on_final_(); }

 private:
  std::function<void()> on_final_;
};

void step_as_tensors(const std::function<void(const TensorSlice&)>& rule, at::Device device,
                     const OptimizerSlice& whole) {
  // ATen cuts a longer array up among its threads, where its own length says. The elements before
  // such a cut would leave the SIMD loop, and so get other bits on another number of replicas.
  const std::size_t most = device.is_cpu() ? 16'384 : whole.count;
  const at::NoGradGuard no_grad;
  TensorSlice slice{.lr = whole.lr, .step = whole.step, .options = whole.options};
  for (std::size_t first = 0; first < whole.count; first += most) {
    const auto count = static_cast<std::int64_t>(std::min(most, whole.count - first));
    const auto part = [&](const float* array) {
      return view_of(array + first, count, at::kFloat, device);
    };
    slice.weights = part(whole.weights);
    slice.gradient = part(whole.gradient) * whole.gradient_scale;
    slice.state.clear();
    for (const float* array : whole.state) slice.state.push_back(part(array));
    with_plain_errors([&] { rule(slice); });
  }
}

/// Runs a `Trainable`'s functions, with its gradients in the replica's flat buffers.
class ModuleModel final : public Model {
 public:
  ModuleModel(Trainable trainable, at::Device device, const ModelContext& context)
      : trainable_(std::move(trainable)),
        device_(device),
        precision_(context.precision),
        call_key_(context.initialization.child(0)),
        module_(trainable_.module, device, scalar_type(precision_)),
        frozen_(trainable_, device),
        uploader_(device, trainable_.host_tensors) {}

  [[nodiscard]] ModelSpec spec() const override {
    ModelSpec all = module_.spec();
    all.lends_gradients = trainable_.lends_gradients;
    all.constants = frozen_.spec();
    return all;
  }

  void initialize(const ModelMemory& host) override { module_.initialize(host); }

  void initialize_constants(const std::vector<std::byte*>& device) override {
    with_plain_errors([&] { frozen_.initialize(device); });
  }

  void bind(const ModelMemory& device) override {
    frozen_.bind(device.constants);
    module_.bind(device);
    gradient_views_.resize(module_.parameters().size());
    for (std::size_t i = 0; i < module_.parameters().size(); ++i) {
      autograd::impl::set_post_acc_grad_hooks(
          parameter(i), std::make_unique<GradientHook>([this, i] { on_gradient(i); }));
    }
  }

  std::any prepare(ByteView batch) override {
    return with_plain_errors([&] { return uploader_(from_safetensors(batch)); });
  }

  PassResult forward(const std::any& batch, const PassContext& pass,
                     Gradients& gradients) override {
    return with_plain_errors([&] {
      gradients_ = &gradients;
      used_.assign(module_.parameters().size(), false);
      for (std::size_t i = 0; i < used_.size(); ++i) point_gradient_at(i, gradients.of(i));
      await_in_pass = [&](std::span<const at::Tensor> tensors) {
        if (tensors.empty() || frozen_.holds(tensors.front())) return;
        pass.await_weights(module_.last_index_of(tensors));
      };
      const auto after_pass = c10::make_scope_exit([this] {
        await_in_pass = nullptr;
        if (trainable_.lends_gradients) withdraw_gradients();
      });
      const Loss loss = loss_on(batch, pass, true);
      // Or a frozen parameter would hold its bucket back until the pass is over.
      for (std::size_t i = 0; i < used_.size(); ++i) {
        if (!parameter(i).requires_grad()) gradients.announce(i);
      }
      if (loss.sum.requires_grad()) (loss.sum * gradients.loss_scale()).backward();
      for (std::size_t i = 0; i < used_.size(); ++i) {
        if (!used_[i]) gradients.mark_unused(i);
      }
      return download(loss);
    });
  }

  [[nodiscard]] bool awaits_weights() const override { return trainable_.awaits_weights; }
  [[nodiscard]] bool takes_rounded_weights() const override {
    return trainable_.takes_rounded_weights;
  }

  [[nodiscard]] Arithmetic arithmetic() const override { return trainable_.arithmetic; }

  void parallel_for(int count, const std::function<void(int)>& task) override {
    on_aten_threads(count, task);
  }

  PassResult evaluate(const std::any& batch, const PassContext& pass) override {
    return with_plain_errors([&] { return download(loss_on(batch, pass, false)); });
  }

  Extensions extensions() override {
    Extensions all{.sync_rules = trainable_.sync_rules};
    for (const auto& [name, function] : trainable_.calls) {
      all.calls[name] = std::bind_front(&ModuleModel::call, this, name);
    }
    for (const auto& [name, rule] : trainable_.optimizers) {
      all.optimizers[name] = std::bind_front(step_as_tensors, rule, device_);
    }
    if (trainable_.before_step) all.before_step = std::bind_front(&ModuleModel::before_step, this);
    if (trainable_.evaluate_set)
      all.evaluate_set = std::bind_front(&ModuleModel::evaluate_set, this);
    return all;
  }

 private:
  [[nodiscard]] const at::Tensor& parameter(std::size_t i) const {
    return module_.parameters()[i].tensor;
  }

  [[nodiscard]] at::Tensor shaped_like(std::size_t i, const float* memory) const {
    return view_of(memory, parameter(i).sizes(), at::kFloat, device_);
  }

  /// A batch often has the same memory as the one before, and a new view is not free.
  void point_gradient_at(std::size_t i, const float* memory) {
    at::Tensor& gradient = parameter(i).mutable_grad();
    if (trainable_.lends_gradients) gradient = std::move(gradient_views_[i]);
    if (!lies_at(gradient, memory)) gradient = shaped_like(i, memory);
  }

  /// Until the update, that memory holds the sum, which an evaluation must not be able to change.
  void withdraw_gradients() {
    for (std::size_t i = 0; i < gradient_views_.size(); ++i) {
      gradient_views_[i] = std::exchange(parameter(i).mutable_grad(), at::Tensor());
    }
  }

  static bool lies_at(const at::Tensor& gradient, const float* memory) {
    return gradient.defined() && !gradient.is_sparse() && gradient.const_data_ptr() == memory;
  }

  static const Tensors& tensors_of(const std::any& batch) {
    return std::any_cast<const UploadedBatch&>(batch).take();
  }

  /// Runs user code that uses the module.
  template <class Function>
  auto run(RandomKey key, bool training, Function function) {
    module_.begin_pass(training);
    seed_generators(device_, key);
    const at::AutoGradMode gradients(training);
    const c10::WarningUtils::WarningHandlerGuard warnings(&warn_once_);
    const Autocast autocast(device_.type(), precision_);
    auto result = function();
    module_.end_pass();
    return result;
  }

  Loss loss_on(const std::any& batch, const PassContext& pass, bool training) {
    const bool main = pass.objective.empty();
    if (!main && !trainable_.objectives.contains(pass.objective)) {
      throw UsageError("the model has no objective named '" + pass.objective + "'");
    }
    const LossFunction& function =
        main ? trainable_.loss : trainable_.objectives.at(pass.objective);
    if (!function) throw UsageError("the objective '" + pass.objective + "' is an empty function");
    const Tensors& tensors = tensors_of(batch);
    Loss loss = detail::naming_keys("the batch", tensors, [&] {
      return run(pass.key, training, [&] { return function(tensors, pass.key); });
    });
    if (!loss.sum.defined() || loss.sum.numel() != 1) {
      throw UsageError("the loss must be one number: the sum over the batch");
    }
    return loss;
  }

  void on_gradient(std::size_t i) {
    const at::Tensor& gradient = parameter(i).grad();
    if (!gradient.defined()) return;
    // After a `zero_grad()` in the loss function, autograd has put the gradient in memory of its
    // own.
    if (!lies_at(gradient, gradients_->of(i))) {
      shaped_like(i, gradients_->of(i)).add_(gradient.to_dense());
    }
    used_[i] = true;
    gradients_->announce(i);
  }

  Bytes call(const std::string& name, ByteView arguments, Peers& peers) {
    return with_plain_errors([&] {
      const UploadedBatch given =
          uploader_(arguments.empty() ? TensorMap() : from_safetensors(arguments));
      return to_batch(detail::naming_keys("the arguments", given.tensors, [&] {
        return run(call_key_, false,
                   [&] { return trainable_.calls.at(name)(given.take(), peers); });
      }));
    });
  }

  Metrics before_step(const ReducedGradient& gradient) {
    return with_plain_errors([&] {
      const at::NoGradGuard no_grad;
      Tensors means;
      for (std::size_t i = 0; i < gradient.parameters.size(); ++i) {
        if (gradient.parameters[i] == nullptr) continue;
        means[module_.parameters()[i].name] =
            shaped_like(i, gradient.parameters[i]) * gradient.scale;
      }
      return detail::naming_keys("the gradients", means,
                                 [&] { return trainable_.before_step(means); });
    });
  }

  BatchResult evaluate_set(std::span<const std::any> batches, RandomKey key) {
    return with_plain_errors([&] {
      std::vector<Tensors> all(batches.size());
      std::ranges::transform(batches, all.begin(), tensors_of);
      return detail::naming_keys("the first batch", all.empty() ? Tensors() : all.front(), [&] {
        return run(key, false, [&] { return trainable_.evaluate_set(all, key); });
      });
    });
  }

  Trainable trainable_;
  at::Device device_;
  Precision precision_;
  RandomKey call_key_;
  BoundModule module_;
  FrozenModule frozen_;
  Uploader uploader_;
  WarnOnce warn_once_;
  Gradients* gradients_ = nullptr;  ///< Those of the batch under way.
  std::vector<bool> used_;
  std::vector<at::Tensor> gradient_views_;  ///< Between passes.
};

void configure(const ModelContext& context) {
  at::set_num_threads(context.threads);
  at::globalContext().setDeterministicAlgorithms(context.deterministic, /*warn_only=*/false);
  // The line above would also fill each new tensor with NaN, a pass over memory for every result.
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  // A replica has one device, so a second thread for its backward pass would only add hand-overs.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  if (context.gpu && context.precision == Precision::tf32) {
    at::globalContext().setFloat32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL,
                                            at::Float32Precision::TF32);
  }
  // TorchScript may rewrite a graph after its first runs, so a batch's bits could depend on how
  // many came before it on the same replica.
  ::torch::jit::setGraphExecutorOptimize(!context.deterministic);
}

}  // namespace

void await_weights(const at::Tensor& parameter) {
  if (await_in_pass) await_in_pass({&parameter, 1});
}

void await_weights(const ::torch::nn::Module& part) {
  if (await_in_pass) await_in_pass(part.parameters());
}

ModelFactory model(std::function<Trainable(const std::string& config)> build) {
  return [build = std::move(build)](const ModelContext& context) {
    return with_plain_errors([&]() -> std::unique_ptr<Model> {
      configure(context);
      const at::Device device =
          context.gpu ? at::Device(at::kCUDA, static_cast<at::DeviceIndex>(*context.gpu))
                      : at::kCPU;
      seed_generators(device, context.initialization);
      Trainable trainable = build(context.config);
      if (!trainable.module || !trainable.loss) {
        throw UsageError("a Trainable needs both a module and a loss function");
      }
      return std::make_unique<ModuleModel>(std::move(trainable), device, context);
    });
  };
}

}  // namespace lockstep::torch

#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/bytes.hpp"
#include "lockstep/extensions.hpp"
#include "lockstep/metrics.hpp"
#include "lockstep/numerics.hpp"
#include "lockstep/random.hpp"
#include "lockstep/tensor.hpp"

namespace lockstep {

/// One batch, in a format that only the model and the data source need to agree on.
using Batch = Bytes;

/// Which pass over a batch the model is to make.
struct PassContext {
  RandomKey key{};
  std::string objective{};  ///< Which of the model's losses, or empty for its main one.
  /// See `Model::awaits_weights`. It takes a place in the `ModelSpec`, and covers the parameters
  /// before that one too. On a GPU it holds back the stream, and not the caller.
  std::function<void(std::size_t parameter)> await_weights = [](std::size_t /*parameter*/) {};
};

/// What a pass over one batch returns. On a GPU the loss is not known by then, and to wait for it
/// would leave the GPU idle between batches.
struct PassResult {
  BatchResult known{};  ///< The sample size at least.
  /// If set, fills in the rest. It is called once the work that the pass has queued is done.
  std::function<void(BatchResult&)> complete{};
};

struct TensorSpec {
  std::string name{};
  Shape shape{};
  DType dtype = DType::f32;
};

/// All the state of a model. Names are unique across the lists.
struct ModelSpec {
  /// What the optimizer trains, all `f32`. List them in the order of the forward pass: gradients
  /// are exchanged from the end of the list.
  std::vector<TensorSpec> parameters{};
  /// State that a training pass itself changes, such as BatchNorm's statistics. Every batch starts
  /// from the update's values, and what the update's first batch leaves is kept.
  std::vector<TensorSpec> buffers{};
  /// A promise that the model leaves a gradient's memory alone once it has announced it, and
  /// between passes. The sum over the replicas is then kept there, which saves as much memory as
  /// the weights take.
  bool lends_gradients = false;
  /// Tensors that never change, such as frozen weights. CPU replicas share one copy, and there is
  /// no gradient or optimizer state for them. A checkpoint holds only their hash, so the model must
  /// give the same values each time that it is built.
  std::vector<TensorSpec> constants{};
};

/// Where each tensor of a `ModelSpec` lies, in its order. All are dense and 256-byte aligned.
struct ModelMemory {
  std::vector<float*> parameters{};
  std::vector<std::byte*> buffers{};
  /// Unless it is empty, it stands in place of `parameters`. See `Model::takes_rounded_weights`.
  std::vector<std::uint16_t*> rounded{};
  std::vector<std::byte*> constants{};  ///< Empty in `Model::initialize`.
};

/// The memory that one batch's gradient is added to. Under `Reduction::ordered` it starts at zero.
/// Any thread may use it, one at a time, until `Model::forward` returns. A place that is not in the
/// `ModelSpec` throws `UsageError`.
class Gradients {
 public:
  virtual ~Gradients() = default;

  /// What to multiply the loss by before the backward pass. It is 1 unless the precision is `fp16`.
  [[nodiscard]] virtual double loss_scale() const = 0;

  /// The device memory for the parameter at this place in the `ModelSpec`.
  [[nodiscard]] virtual float* of(std::size_t parameter) = 0;

  /// Says that this gradient is final, so that its exchange can overlap with the rest of the
  /// backward pass. Optional; a second time for one parameter throws `UsageError`.
  virtual void announce(std::size_t parameter) = 0;

  /// Says that this batch did not use the parameter. If no batch of an update did, the optimizer
  /// leaves it and its state alone. An update in which no parameter at all was used fails.
  virtual void mark_unused(std::size_t parameter) = 0;
};

/// Which sequence of rounded operations a model computes with. Checkpoints record it.
struct Arithmetic {
  /// Give it another name whenever a change to the model's code changes its bits. A run that
  /// resumes under another name says so.
  std::string name{};
  /// A promise that the model and its `Extensions` give the same bits on any processor, compiler
  /// and number of threads. A run then resumes on any of them without a warning. It needs a name.
  bool portable = false;
};

/// A model, as one replica sees it. It keeps no state beyond its `ModelSpec`, and takes all its
/// randomness from the keys that it is given. On a GPU it queues its work on the default stream,
/// and should never wait for it. An exception from `prepare`, `forward` or `evaluate` fails that
/// call and no more. Running out of memory is a `std::bad_alloc`.
class Model {
 public:
  virtual ~Model() = default;

  [[nodiscard]] virtual ModelSpec spec() const = 0;

  /// Writes the initial values into zeroed host memory. Called on one replica, before `bind`.
  virtual void initialize(const ModelMemory& host) = 0;

  /// The same for `ModelSpec::constants`, if there are any, but into device memory.
  virtual void initialize_constants(const std::vector<std::byte*>& /*device*/) {}

  /// Hands over the device memory that holds the state from now on. CPU replicas all share one copy
  /// of the parameters and the constants, so a model must never write to those.
  virtual void bind(const ModelMemory& device) = 0;

  /// Turns a batch into device data, of any type, for `forward` or `evaluate`.
  virtual std::any prepare(ByteView batch) = 0;

  /// Runs forward and backward, and adds the gradient of the scaled, summed loss to `gradients`.
  virtual PassResult forward(const std::any& batch, const PassContext& pass,
                             Gradients& gradients) = 0;

  /// If true, `forward` may begin while the later parameters are still arriving from the other
  /// replicas. It must then call `PassContext::await_weights` before it first reads each.
  [[nodiscard]] virtual bool awaits_weights() const { return false; }

  /// If true, `bind` may give it a copy of the parameters in the run's 16-bit `Precision`, and does
  /// under `AllReduce`. No batch then has to round them, and the replicas gather half the bytes.
  /// The optimizer and the gradients stay in 32 bits.
  [[nodiscard]] virtual bool takes_rounded_weights() const { return false; }

  /// Runs forward alone, as for validation.
  virtual PassResult evaluate(const std::any& batch, const PassContext& pass) = 0;

  /// What it has may refer to the model, which outlives it.
  [[nodiscard]] virtual Extensions extensions() { return {}; }

  [[nodiscard]] virtual Arithmetic arithmetic() const { return {}; }

  /// Calls `task` with each number from 0 to `count - 1`, and returns once all calls have. Override
  /// it to lend a CPU replica the model's threads, for adding up gradients and for the optimizer.
  /// `count` is at most `ModelContext::threads`, no task throws or waits for another, and the bits
  /// do not depend on which thread takes which. It is called on the thread that built the model,
  /// between passes or from within `Gradients::announce`.
  virtual void parallel_for(int count, const std::function<void(int)>& task) {
    for (int i = 0; i < count; ++i) task(i);
  }
};

/// What a replica builds its model from.
struct ModelContext {
  std::string config{};        ///< As given to the coordinator: JSON, say.
  std::optional<int> gpu{};    ///< The CUDA device, already selected. None on a CPU replica.
  int threads = 1;             ///< How many CPU threads the model may use.
  RandomKey initialization{};  ///< For the initial weights.
  Precision precision = Precision::fp32;
  bool deterministic = true;  ///< Whether the same input must always give the same bits.
};

using ModelFactory = std::function<std::unique_ptr<Model>(const ModelContext&)>;
using ModelRegistry = std::map<std::string, ModelFactory>;

/// Call this first in `main`. Replicas are new instances of the running program; in one of them,
/// this serves the coordinator with `models` and never returns. Elsewhere it does nothing.
void serve_if_replica(int argc, char** argv, const ModelRegistry& models);

namespace detail {

/// Runs user code that was handed `map`. The error of `std::map::at` does not tell the key, so this
/// lists those that `owner` has.
template <class Map, class Function>
auto naming_keys(const char* owner, const Map& map, Function function) {
  try {
    return function();
  } catch (const std::out_of_range& error) {
    if (!std::string_view(error.what()).starts_with("map::at")) throw;
    std::string keys;
    for (const auto& item : map) keys += (keys.empty() ? "'" : ", '") + item.first + "'";
    throw UsageError("at() was given a key that its map lacks; the keys of " + std::string(owner) +
                     " are [" + keys + "]");
  }
}

}  // namespace detail

}  // namespace lockstep

#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/checkpoint.hpp"
#include "lockstep/future.hpp"
#include "lockstep/model.hpp"
#include "lockstep/numerics.hpp"
#include "lockstep/optimizer.hpp"
#include "lockstep/profiler.hpp"
#include "lockstep/rpc.hpp"
#include "lockstep/sync.hpp"
#include "lockstep/update.hpp"

namespace lockstep {

class Cluster;

/// Which model the replicas build.
struct ModelChoice {
  std::string name{};    ///< As registered with `serve_if_replica`.
  std::string config{};  ///< Handed to its factory.
  /// A `Trainer` refuses to resume with another name or config. If the config also holds what may
  /// change, such as a path, give the values that define the model here. They then count in its
  /// place.
  Properties identity{};
  /// Unless empty, a file that the factory needs. Each machine of a cluster gets a copy, and a
  /// replica finds the path of its own in the environment variable LOCKSTEP_ATTACHMENT.
  std::filesystem::path attachment{};
};

struct CoordinatorOptions {
  std::uint64_t seed = 1;
  Optimizer optimizer = Adam{};
  double clip_norm = 0;  ///< The largest global gradient norm, or 0 for no clipping.
  std::vector<ParameterGroup> groups{};
  /// Unless 0, the replicas keep a moving average of the weights. It starts at the weights, and
  /// each step of a parameter takes it `1 - average_decay` of the way there. It is part of the
  /// optimizer's state, and `set_model_state` starts it afresh.
  double average_decay = 0;
  /// By name, for the metrics that are not simply added, and for lists that should give a metric.
  Reducers reducers{};

  Precision precision = Precision::fp32;
  LossScaling loss_scaling{};
  Reduction reduction = Reduction::ordered;

  /// Any other strategy, or any compression, makes the bits depend on the number of replicas.
  Sync sync = AllReduce{};
  Compression compression = Compression::none;
  /// Each of K replicas multiplies by this over K before it compresses, and the result is scaled
  /// back. Raise it if small values round to zero in `fp16`, and lower it if large ones overflow.
  double premultiplier = 1;

  /// Whether each update gives `GradientNorms`, which changes no bits. It needs the default
  /// `reduction`, `sync` and `compression`, and memory for up to three more copies of the weights.
  bool measure_noise = false;

  /// "auto" for all visible GPUs or else the CPU, "cpu", or a list of GPUs such as "0,1". For
  /// testing, a GPU that is named several times takes as many replicas.
  std::string devices = "auto";
  /// 0 for one a GPU, or for as many as the usable cores hold.
  int replicas = 0;
  /// Caps that automatic count, unless 0. Replicas beyond the batches of a step would sit idle,
  /// except under `Asynchronous`.
  int max_replicas = 0;
  /// CPU threads in each replica. They can change the bits, unless the model's `Arithmetic` is
  /// portable.
  int threads = 1;

  /// How much gradient is exchanged at a time, or 0 for 32 MiB on GPUs and 4 MiB on the CPU. It
  /// changes no bits.
  std::size_t bucket_bytes = 0;
  /// On GPUs, the buckets take turns on so many streams, from 1 to 8. It changes no bits.
  int comm_streams = 1;
  /// A replica that takes longer over one call, or keeps the others waiting longer, is lost.
  /// Starting up may take two minutes in any case.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// A program that calls `serve_if_replica`, to start in place of the running one.
  std::string worker_program{};
  /// Unless null, it gets the replicas' spans with each update and evaluation. It must outlive the
  /// coordinator.
  Profiler* profiler = nullptr;
  /// The best instruction set that kernels which dispatch with Highway may use in the replicas:
  /// "avx512", "avx2", "sse4", "neon", "scalar", or "auto" for no cap. A processor that lacks the
  /// set uses its own best. A set of another family of processors is a `UsageError`.
  std::string cpu_isa = "auto";
  /// For a `worker_program` that is an interpreter. They come before Lockstep's own argument, and
  /// the program leaves them out of what it gives to `serve_if_replica`.
  std::vector<std::string> worker_arguments{};
  /// Environment variables for the replicas, beside those of this process.
  Properties worker_environment{};
  /// Unless null, its machines run replicas too. `devices`, `replicas`, `threads`, `cpu_isa` and
  /// the options of the worker program are then this machine's own, and `max_replicas` is for them
  /// all.
  std::shared_ptr<Cluster> cluster{};
  /// The share of each parameter's gradient that `Compression::top_k` sends.
  double topk_ratio = 0.01;
};

enum class Weights : std::uint8_t {
  current,
  averaged,  ///< Their moving average, with the current buffers. It needs an `average_decay`, or
             ///< `ScheduleFreeAdamW`.
};

struct MapOptions {
  Weights weights = Weights::current;
  /// If set, `map` outlives a lost replica: it restarts all replicas, calls this to give them their
  /// state again, and sends the inputs that have no reply yet. Leave it empty in a `Callback`,
  /// since the `Trainer` recovers by itself.
  std::function<void(const ReplicaLost& loss)> restore{};
  /// The loss is thrown after so many restarts in a row that brought no further reply.
  int max_restarts = 5;
};

struct ReplicaInfo {
  int rank = 0;
  int pid = 0;
  std::string device{};   ///< "CPU" or "GPU 2".
  std::string machine{};  ///< Its host name. In a cluster, no two machines have the same.
};

/// Batches that are on their way to the replicas. Pass them to `Coordinator::forward`, once; until
/// then the replicas hold on to them. A copy stands for the same batches.
class PreparedBatches {
 public:
  [[nodiscard]] std::size_t size() const { return shared_ ? shared_->size : 0; }

 private:
  friend class Coordinator;

  struct Shared {
    std::size_t size = 0;
    std::vector<rpc::BatchId> ids;
    std::vector<Batch> held;  ///< Those whose replica is not known yet.
    std::int64_t pool = 0;
    bool used = false;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();  ///< Null once moved from.
};

/// Starts one process for each device and trains one model on them. The same seed and the same
/// lists of batches give the same weights, bit for bit, on any number of replicas. If the strategy
/// gives each replica weights of its own, whatever reads them from here gets their mean.
/// Under `Asynchronous`, such a call first waits for the earlier ones.
///
/// One thread may use it at a time. Calls take effect in the order that they were made, whether or
/// not their futures are waited for. Any of them may throw, or fail its future with, `ReplicaError`
/// or `ReplicaLost`. One that waits throws `UsageError` inside `Future::then`. The destructor ends
/// the replicas.
class Coordinator {
 public:
  /// Returns once all replicas hold the initial weights. Throws `UsageError` for bad options, and
  /// `Error` if too few machines join the cluster.
  explicit Coordinator(ModelChoice model, CoordinatorOptions options = {});
  Coordinator(Coordinator&&) noexcept;
  Coordinator& operator=(Coordinator&&) noexcept;
  ~Coordinator();

  [[nodiscard]] std::vector<ReplicaInfo> replicas() const;
  [[nodiscard]] const ModelChoice& model() const;
  [[nodiscard]] const CoordinatorOptions& options() const;

  /// Runs a verb on one replica. The arguments are the fields of `Call`.
  template <rpc::SingleReplicaCall Call, class... Arguments>
  Future<typename Call::Reply> call_async(int rank, Arguments&&... arguments) {
    return send(rank, Call{std::forward<Arguments>(arguments)...});
  }

  /// Runs one of the model's `Extensions::calls` on one replica, or on all with the replies in rank
  /// order. Throws `UsageError` if the model has no such call.
  Future<Bytes> call(int rank, const std::string& name, Bytes arguments = {});
  Future<std::vector<Bytes>> call_all(const std::string& name, Bytes arguments = {});

  /// Runs such a call once for each input, and returns the replies in the order of the inputs. The
  /// inputs are sharded over the replicas, so the call must not depend on its rank.
  std::vector<Bytes> map(const std::string& name, const std::vector<Bytes>& inputs,
                         const MapOptions& options = {});

  /// Has GPU replicas allocate now, and after each restart, all that they need to add up a step of
  /// up to `batches`. Otherwise they do so in the first such step, when the model may hold all of
  /// the GPU. Throws `ReplicaError`, which names the size, if there is no room.
  void reserve(int batches);

  /// Sends the batches to the replicas and does not wait, so that the next step's batches can
  /// be built and sent while this one computes. A failure shows in `forward`.
  [[nodiscard]] PreparedBatches prepare_batches(std::vector<Batch> batches);

  /// Whether these batches are still unused, and the replicas that got them are the current ones.
  [[nodiscard]] bool holds(const PreparedBatches& batches) const;

  /// Runs forward and backward on the batches, and adds their gradients to the pending one. How an
  /// update's batches are split over several calls changes no bits. If the model throws, the future
  /// fails and so will the update, unless `zero_grad` comes first. Under `Asynchronous`, an
  /// update's first call waits until a replica is free and has pulled the weights. Throws
  /// `UsageError` for batches that were moved from, used already, or sent to other replicas.
  Future<BatchResult> forward(PreparedBatches batches, const std::string& objective = {});

  /// `prepare_batches`, then `forward`, then waits.
  BatchResult step(std::vector<Batch> batches, const std::string& objective = {});

  /// Divides the pending gradient by its sample size, clips it, steps the optimizers and drops it.
  /// Fails with `ReplicaError` if there were samples, but no parameter got a gradient.
  Future<UpdateResult> update_async(const UpdateOptions& options = {});
  UpdateResult update(const UpdateOptions& options = {});

  /// The sum over the batches, which does not depend on the number of replicas. It changes nothing.
  BatchResult evaluate(std::vector<Batch> batches, Weights weights = Weights::current,
                       const std::string& objective = {});

  /// Drops the pending gradient. The next batch is the update's first again.
  void zero_grad();

  /// Whether the pending gradient holds an infinity or a NaN.
  bool check_overflow();

  /// Changes the seed that the keys of later batches come from.
  void set_seed(std::uint64_t seed);

  /// A copy of the parameters and buffers.
  TensorMap model_state(Weights weights = Weights::current);
  /// A copy of the optimizers' state.
  TensorMap optimizer_state();
  /// A copy of all state but the pending gradient. Like `model_state`, it throws `Error` if the
  /// replicas' weights should be the same and are not.
  Checkpoint save_checkpoint();

  /// These three drop the pending gradient. If a tensor is missing, unknown or of another shape,
  /// they throw `UsageError` and change nothing.
  void set_model_state(const TensorMap& state);
  void set_optimizer_state(const TensorMap& state);
  void load_checkpoint(const Checkpoint& checkpoint);

  /// Replaces all replicas with new ones, which go on from `checkpoint`: the way on after
  /// `ReplicaLost`. Futures that are still pending fail, and prepared batches are gone. A GPU that
  /// does not come back is left out. A cluster goes on with the machines that are present by then,
  /// and throws `Error` if they stay too few.
  void restart(const Checkpoint& checkpoint);

  /// Whether a machine has joined the cluster that a `restart` would gain replicas from.
  [[nodiscard]] bool can_grow() const;

  /// Goes on with another number of replicas on this machine: to the same bits, or from the mean if
  /// each has its own state. Call it between updates: the pending gradient and prepared batches are
  /// gone. Throws `UsageError`, and changes nothing, if `devices` gave too few GPUs.
  void resize(int replicas);

 private:
  class Impl;

  /// Throws `UsageError` if this was moved from.
  [[nodiscard]] Impl& impl() const;

  Future<void> send(int rank, const rpc::PrepareBatch& call);
  Future<BatchResult> send(int rank, const rpc::Evaluate& call);
  Future<bool> send(int rank, const rpc::CheckOverflow& call);

  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep

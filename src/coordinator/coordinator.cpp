#include "lockstep/coordinator.hpp"

#include <algorithm>

#include "src/checkpoint/experiment.hpp"
#include "src/coordinator/launcher.hpp"
#include "src/coordinator/numerics.hpp"
#include "src/coordinator/parameter_groups.hpp"
#include "src/coordinator/results.hpp"
#include "src/coordinator/shared_snapshot.hpp"
#include "src/coordinator/sync/driver.hpp"
#include "src/coordinator/sync/sync_options.hpp"
#include "src/support/require.hpp"

namespace lockstep {

/// The pool's life, and the traffic through the snapshot segment.
class Coordinator::Impl {
 public:
  Impl(ModelChoice model, CoordinatorOptions options)
      : model_(std::move(model)),
        options_(std::move(options)),
        groups_(options_),
        loss_scaling_(loss_scaling_of(options_)),
        sync_(sync_plan_of(options_)),
        dealer_(uses<Asynchronous>(options_) ? turn_taking_dealer() : sharing_dealer()),
        launcher_(options_) {
    for (const auto& [name, reducer] : options_.reducers) {
      require(reducer != nullptr, "the reducer of '{}' is empty", name);
    }
    start(launcher_.launch(&snapshot_.segment()));
  }

  void restart() {
    launched_.pool.reset();
    snapshot_.release();
    start(launcher_.relaunch(&snapshot_.segment()));
  }

  void start(Launcher::Launched launched) {
    launched_ = std::move(launched);
    ++pool_number_;
    dealer_->start(pool().size());
    outline_ = init();
    join();
    reserve(std::max(reserved_batches_, pool().size()));
    const LossScale scale{loss_scaling_ ? loss_scaling_->initial : 1};
    load({.model = true, .position = rpc::Position{.seed = options_.seed, .loss_scale = scale}});
    launcher_.begin_work(pool());
  }

  /// The CPU's memory is not reserved, since the system promises none before it is used.
  void reserve(int batches) {
    if (launcher_.devices().gpu(0)) {
      settled_pool().call_all(rpc::Reserve{static_cast<std::size_t>(batches)}).get();
    }
    reserved_batches_ = std::max(reserved_batches_, batches);
  }

  [[nodiscard]] futures::ProcessPool& pool() const {
    if (!launched_.pool) throw Error("there are no replicas, because they could not be restarted");
    return *launched_.pool;
  }

  /// For a call that must come after all the updates sent so far.
  [[nodiscard]] futures::ProcessPool& settled_pool() const {
    dealer_->settle();
    return pool();
  }

  /// For one that also reads the weights.
  [[nodiscard]] futures::ProcessPool& pool_with_mean() const {
    if (uses<AllReduce>(options_)) return pool();
    Future<void> shown = settled_pool().call_all(rpc::ShowMean{});
    // A later update must not be pushed before a busy replica has read the weights.
    if (uses<Asynchronous>(options_)) shown.get();
    return pool();
  }

  [[nodiscard]] Dealer& dealer() { return *dealer_; }
  [[nodiscard]] SnapshotSegment& snapshot() { return snapshot_; }
  [[nodiscard]] int pool_number() const { return pool_number_; }
  [[nodiscard]] Launcher& launcher() { return launcher_; }
  [[nodiscard]] const CoordinatorOptions& options() const { return options_; }
  [[nodiscard]] const ParameterGroups& groups() const { return groups_; }
  [[nodiscard]] std::vector<ReplicaInfo> replicas() const { return launcher_.describe(pool()); }

  [[nodiscard]] rpc::CallOne call(const std::string& name, Bytes arguments) const {
    require(std::ranges::count(outline_.calls, name) > 0,
            "the model has no call named '{}'; it has [{}]", name, fmt::join(outline_.calls, ", "));
    return {name, std::move(arguments)};
  }

  BatchResult evaluate(std::vector<Batch> batches, const std::string& objective) {
    futures::ProcessPool& all = pool_with_mean();
    if (outline_.evaluates_sets && objective.empty()) {
      rpc::EvaluateSet request;
      for (Batch& batch : batches)
        request.batches.push_back(dealer_->send(all, 0, std::move(batch)));
      return combine_results({with_spans(all.call(0, request)).get()}, options_.reducers);
    }
    std::vector<Future<BatchResult>> results;
    for (std::int64_t index = 0; index < std::ssize(batches); ++index) {
      const int rank = static_cast<int>(index % all.size());
      const rpc::BatchId id = dealer_->send(all, rank, std::move(batches[index]));
      results.push_back(all.call(rank, rpc::Evaluate{id, index, objective}));
    }
    return combine_results(with_spans(when_all(std::move(results))).get(), options_.reducers);
  }

  void require_average() const {
    require(options_.average_decay > 0, "there are no averaged weights without an average_decay");
  }

  /// The same result, once the profiler has the spans that led to it.
  template <class T>
  Future<T> with_spans(Future<T> result) {
    if (!profiles_replicas()) return result;
    // Each replica answers in order, so `result` is in by the time that all the spans are.
    return pool()
        .call_all(rpc::TakeSpans{})
        .then([profiler = options_.profiler,
               result = std::move(result)](const std::vector<std::vector<Span>>& ranks) mutable {
          for (const std::vector<Span>& spans : ranks) {
            for (const Span& span : spans) profiler->add(span);
          }
          return result.get();
        });
  }

  Checkpoint save(const rpc::SaveCheckpoint& request) {
    const std::vector<rpc::SaveReply> replies = settled_pool().call_all(request).get();
    const rpc::Position& position = replies[0].position;
    for (std::size_t rank = 1; rank < replies.size(); ++rank) {
      if (replies[rank].checksum == replies[0].checksum) continue;
      throw Error(
          fmt::format("after update {}, the weights of {} differ from those of replica 0; either "
                      "the model writes to its parameters, or a GPU is faulty",
                      position.updates.attempted, name_of(replicas()[rank])));
    }
    Checkpoint checkpoint{
        .seed = position.seed, .updates = position.updates, .loss_scale = position.loss_scale};
    if (request.model && request.optimizer) {
      checkpoint.replicas = snapshot_.read_replicas();
      checkpoint.noise = snapshot_.take_noise();
    }
    if (request.model) checkpoint.model = snapshot_.take_model();
    if (request.optimizer) checkpoint.optimizer = snapshot_.take_optimizer();
    snapshot_.release();
    checkpoint.sections["options"] = describe_options(options_);
    checkpoint.sections["platform"] =
        describe_platform(options_, launched_.hardware, pool().size());
    return checkpoint;
  }

  /// Returns the call that loads it.
  rpc::LoadCheckpoint stage(const Checkpoint& checkpoint) {
    snapshot_.write_model(checkpoint.model);
    snapshot_.write_optimizer(checkpoint.optimizer);
    // What the replicas had of their own under another strategy means nothing under this one.
    const bool own = !checkpoint.replicas.empty() && has_strategy_of(checkpoint, options_);
    if (own) snapshot_.write_replicas(checkpoint.replicas);
    const bool noise = options_.measure_noise && !checkpoint.noise.empty();
    if (noise) snapshot_.write_noise(checkpoint.noise);
    return {.model = true,
            .optimizer = true,
            .sync = own,
            .noise = noise,
            .position = rpc::Position{checkpoint.seed, checkpoint.updates, checkpoint.loss_scale}};
  }

  void load(const rpc::LoadCheckpoint& request) {
    dealer_->abandon_update();
    settled_pool().call_all(request).get();
    snapshot_.release();
  }

 private:
  [[nodiscard]] bool profiles_replicas() const {
    return options_.profiler != nullptr &&
           (options_.profiler->times_gpus() || !launcher_.devices().gpu(0));
  }

  rpc::ModelOutline init() {
    std::vector<Future<rpc::ModelOutline>> pending;
    for (int rank = 0; rank < pool().size(); ++rank) {
      const ModelContext context{
          .config = model_.config,
          .gpu = launcher_.devices().gpu(rank),
          .threads = options_.threads,
          .initialization = random_key(options_.seed, Purpose::initialization),
          .precision = options_.precision,
          .deterministic = options_.reduction == Reduction::ordered};
      pending.push_back(pool().call(rank, rpc::Init{model_.name, context}));
    }
    const std::vector<rpc::ModelOutline> models = when_all(std::move(pending)).get();
    for (std::size_t rank = 1; rank < models.size(); ++rank) {
      require(futures::encode(models[rank]) == futures::encode(models[0]),
              "replicas 0 and {} built models with different tensors or extensions", rank);
    }
    return models[0];
  }

  void join() {
    const rpc::Grouping grouping = groups_.assign(outline_);
    require_rule(sync_, outline_);
    const rpc::Join request{launcher_.make_rendezvous(pool()),
                            grouping,
                            sync_,
                            loss_scaling_,
                            profiles_replicas(),
                            options_.measure_noise,
                            options_.precision};
    snapshot_.start(pool().call_all(request).get().front());
  }

  ModelChoice model_;
  CoordinatorOptions options_;
  ParameterGroups groups_;
  std::optional<LossScaling> loss_scaling_;
  rpc::SyncPlan sync_;
  std::unique_ptr<Dealer> dealer_;
  Launcher launcher_;
  SnapshotSegment snapshot_;
  Launcher::Launched launched_;
  rpc::ModelOutline outline_;
  int pool_number_ = 0;
  int reserved_batches_ = 0;
};

Coordinator::Coordinator(ModelChoice model, CoordinatorOptions options)
    : impl_(std::make_unique<Impl>(std::move(model), std::move(options))) {}
Coordinator::Coordinator(Coordinator&&) noexcept = default;
Coordinator& Coordinator::operator=(Coordinator&&) noexcept = default;
Coordinator::~Coordinator() = default;

std::vector<ReplicaInfo> Coordinator::replicas() const { return impl_->replicas(); }

const CoordinatorOptions& Coordinator::options() const { return impl_->options(); }

Future<Bytes> Coordinator::call(int rank, const std::string& name, Bytes arguments) {
  return impl_->pool_with_mean().call(rank, impl_->call(name, std::move(arguments)));
}

Future<std::vector<Bytes>> Coordinator::call_all(const std::string& name, Bytes arguments) {
  return impl_->pool_with_mean().call_all(rpc::CallAll{impl_->call(name, std::move(arguments))});
}

void Coordinator::reserve(int batches) {
  require_at_least("the batches to reserve for", batches, 1);
  impl_->reserve(batches);
}

PreparedBatches Coordinator::prepare_batches(std::vector<Batch> batches) {
  auto [ids, held] = impl_->dealer().deal(impl_->pool(), std::move(batches));
  PreparedBatches prepared;
  prepared.ids_ = std::move(ids);
  prepared.held_ = std::move(held);
  prepared.pool_ = impl_->pool_number();
  return prepared;
}

bool Coordinator::holds(const PreparedBatches& batches) const {
  return batches.pool_ == impl_->pool_number();
}

Future<BatchResult> Coordinator::forward(PreparedBatches batches, const std::string& objective) {
  return impl_->dealer()
      .forward(impl_->pool(), {std::move(batches.ids_), std::move(batches.held_)}, objective)
      .then([replicas = replicas(),
             &reducers = options().reducers](const std::vector<rpc::ForwardReply>& shares) {
        return combine_results(shares, replicas, reducers);
      });
}

BatchResult Coordinator::step(std::vector<Batch> batches, const std::string& objective) {
  return forward(prepare_batches(std::move(batches)), objective).get();
}

Future<UpdateResult> Coordinator::update_async(const UpdateOptions& options) {
  return impl_->with_spans(impl_->dealer().update(impl_->pool(), impl_->groups().request(options)));
}

BatchResult Coordinator::evaluate(std::vector<Batch> batches, Weights weights,
                                  const std::string& objective) {
  if (weights == Weights::current) return impl_->evaluate(std::move(batches), objective);
  impl_->require_average();
  // Neither swap is waited for: one fails only by a lost replica, and so does the next call.
  const auto swap_average = [this] { impl_->pool().call_all(rpc::SwapAverage{}); };
  swap_average();
  try {
    BatchResult result = impl_->evaluate(std::move(batches), objective);
    swap_average();
    return result;
  } catch (...) {
    swap_average();
    throw;
  }
}

void Coordinator::zero_grad() {
  impl_->dealer().abandon_update();
  impl_->pool().call_all(rpc::ZeroGrad{}).get();
}

bool Coordinator::check_overflow() {
  return std::ranges::count(impl_->pool().call_all(rpc::CheckOverflow{}).get(), true) > 0;
}

void Coordinator::set_seed(std::uint64_t seed) { impl_->pool().call_all(rpc::SetSeed{seed}).get(); }

TensorMap Coordinator::model_state(Weights weights) {
  const bool averaged = weights == Weights::averaged;
  if (averaged) impl_->require_average();
  Checkpoint state = impl_->save({.model = true, .optimizer = averaged});
  for (auto& [name, tensor] : state.model) {
    if (auto average = state.optimizer.extract(name + ".average"))
      tensor = std::move(average.mapped());
  }
  return std::move(state.model);
}

TensorMap Coordinator::optimizer_state() { return impl_->save({.optimizer = true}).optimizer; }

Checkpoint Coordinator::save_checkpoint() {
  return impl_->save({.model = true, .optimizer = true});
}

void Coordinator::set_model_state(const TensorMap& state) {
  impl_->snapshot().write_model(state);
  impl_->load({.model = true});
}

void Coordinator::set_optimizer_state(const TensorMap& state) {
  impl_->snapshot().write_optimizer(state);
  impl_->load({.optimizer = true});
}

void Coordinator::load_checkpoint(const Checkpoint& checkpoint) {
  impl_->load(impl_->stage(checkpoint));
}

void Coordinator::restart(const Checkpoint& checkpoint) {
  // Staging checks the tensors, which should refuse a wrong checkpoint before any replica goes.
  impl_->stage(checkpoint);
  impl_->restart();
  load_checkpoint(checkpoint);
}

void Coordinator::resize(int replicas) {
  const Checkpoint state = save_checkpoint();
  impl_->launcher().resize(replicas);
  restart(state);
}

Future<void> Coordinator::send(int rank, const rpc::PrepareBatch& call) {
  return impl_->pool().call(rank, call);
}

Future<BatchResult> Coordinator::send(int rank, const rpc::Evaluate& call) {
  return impl_->pool_with_mean().call(rank, call);
}

Future<bool> Coordinator::send(int rank, const rpc::CheckOverflow& call) {
  return impl_->pool().call(rank, call);
}

}  // namespace lockstep

#include "lockstep/coordinator.hpp"

#include <algorithm>

#include "src/coordinator/coordinator_impl.hpp"
#include "src/coordinator/results.hpp"
#include "src/support/require.hpp"

namespace lockstep {

Coordinator::Coordinator(ModelChoice model, CoordinatorOptions options)
    : impl_(std::make_unique<Impl>(std::move(model), std::move(options))) {}
Coordinator::Coordinator(Coordinator&&) noexcept = default;
Coordinator& Coordinator::operator=(Coordinator&&) noexcept = default;
Coordinator::~Coordinator() = default;

std::vector<ReplicaInfo> Coordinator::replicas() const {
  return impl_->launcher.describe(impl_->pool());
}

const CoordinatorOptions& Coordinator::options() const { return impl_->options; }

void Coordinator::reserve(int batches) {
  require_at_least("the batches to reserve for", batches, 1);
  impl_->reserve(batches);
}

PreparedBatches Coordinator::prepare_batches(std::vector<Batch> batches) {
  auto [ids, held] = impl_->dispatcher().prepare(std::move(batches));
  PreparedBatches prepared;
  prepared.ids_ = std::move(ids);
  prepared.held_ = std::move(held);
  prepared.pool_ = impl_->pool_number;
  return prepared;
}

bool Coordinator::holds(const PreparedBatches& batches) const {
  return batches.pool_ == impl_->pool_number;
}

Future<BatchResult> Coordinator::forward(PreparedBatches batches, const std::string& objective) {
  return impl_->dispatcher()
      .forward({std::move(batches.ids_), std::move(batches.held_)}, objective)
      .then([replicas = replicas(),
             &reducers = options().reducers](const std::vector<rpc::ForwardReply>& shares) {
        return combine_results(shares, replicas, reducers);
      });
}

BatchResult Coordinator::step(std::vector<Batch> batches, const std::string& objective) {
  return forward(prepare_batches(std::move(batches)), objective).get();
}

Future<UpdateResult> Coordinator::update_async(const UpdateOptions& options) {
  return impl_->with_spans(impl_->dispatcher().update(impl_->groups.request(options)));
}

void Coordinator::zero_grad() {
  impl_->dispatcher().abandon_update();
  impl_->pool().call_all(rpc::ZeroGrad{}).get();
}

bool Coordinator::check_overflow() {
  return std::ranges::count(impl_->pool().call_all(rpc::CheckOverflow{}).get(), true) > 0;
}

void Coordinator::set_seed(std::uint64_t seed) { impl_->pool().call_all(rpc::SetSeed{seed}).get(); }

TensorMap Coordinator::optimizer_state() { return impl_->save({.optimizer = true}).optimizer; }

Checkpoint Coordinator::save_checkpoint() {
  return impl_->save({.model = true, .optimizer = true, .sync = true, .noise = true});
}

void Coordinator::set_model_state(const TensorMap& state) {
  impl_->launcher.snapshot().send({.model = &state});
  impl_->load({{.model = true}});
}

void Coordinator::set_optimizer_state(const TensorMap& state) {
  impl_->launcher.snapshot().send({.optimizer = &state});
  impl_->load({{.optimizer = true}});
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
  impl_->launcher.resize(replicas);
  restart(state);
}

Future<void> Coordinator::send(int rank, const rpc::PrepareBatch& call) {
  return impl_->pool().call(rank, call);
}

Future<bool> Coordinator::send(int rank, const rpc::CheckOverflow& call) {
  return impl_->pool().call(rank, call);
}

}  // namespace lockstep

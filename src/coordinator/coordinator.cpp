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

Coordinator::Impl& Coordinator::impl() const {
  require(impl_ != nullptr, "this Coordinator was moved from");
  return *impl_;
}

std::vector<ReplicaInfo> Coordinator::replicas() const { return impl().replicas(); }

const ModelChoice& Coordinator::model() const { return impl().model; }

const CoordinatorOptions& Coordinator::options() const { return impl().options; }

void Coordinator::reserve(int batches) {
  detail::refuse_in_continuation("reserve()");
  require_at_least("the batches to reserve for", batches, 1);
  impl().reserve(batches);
}

PreparedBatches Coordinator::prepare_batches(std::vector<Batch> batches) {
  const std::size_t size = batches.size();
  auto [ids, held] = impl().dispatcher().prepare(std::move(batches));
  PreparedBatches prepared;
  *prepared.shared_ = {size, std::move(ids), std::move(held), impl().pool_number};
  return prepared;
}

bool Coordinator::holds(const PreparedBatches& batches) const {
  return batches.shared_ && !batches.shared_->used && batches.shared_->pool == impl().pool_number;
}

Future<BatchResult> Coordinator::forward(PreparedBatches batches, const std::string& objective) {
  const std::shared_ptr<PreparedBatches::Shared> given = std::move(batches.shared_);
  require(given != nullptr,
          "these PreparedBatches were moved from; each is good for one forward()");
  require(!given->used,
          "these PreparedBatches, or a copy of them, were used already; each is good for one "
          "forward(), so prepare the batches again");
  require(given->size == 0 || given->pool == impl().pool_number,
          "these PreparedBatches went to other replicas, of another Coordinator or from before a "
          "restart; prepare the batches again");
  given->used = given->size > 0;
  return impl()
      .dispatcher()
      .forward({std::move(given->ids), std::move(given->held)}, objective)
      .then([replicas = replicas(),
             &reducers = options().reducers](const std::vector<rpc::ForwardReply>& shares) {
        return combine_results(shares, replicas, reducers);
      });
}

BatchResult Coordinator::step(std::vector<Batch> batches, const std::string& objective) {
  detail::refuse_in_continuation("step()");
  return forward(prepare_batches(std::move(batches)), objective).get();
}

Future<UpdateResult> Coordinator::update_async(const UpdateOptions& options) {
  return impl().with_spans(impl().dispatcher().update(impl().groups.request(options)));
}

UpdateResult Coordinator::update(const UpdateOptions& options) {
  detail::refuse_in_continuation("update()");
  return update_async(options).get();
}

void Coordinator::zero_grad() {
  detail::refuse_in_continuation("zero_grad()");
  impl().dispatcher().abandon_update();
  impl().pool().call_all(rpc::ZeroGrad{}).get();
}

bool Coordinator::check_overflow() {
  detail::refuse_in_continuation("check_overflow()");
  return std::ranges::count(impl().pool().call_all(rpc::CheckOverflow{}).get(), true) > 0;
}

void Coordinator::set_seed(std::uint64_t seed) {
  detail::refuse_in_continuation("set_seed()");
  impl().pool().call_all(rpc::SetSeed{seed}).get();
}

TensorMap Coordinator::optimizer_state() {
  detail::refuse_in_continuation("optimizer_state()");
  return impl().save({.optimizer = true}).optimizer;
}

Checkpoint Coordinator::save_checkpoint() {
  detail::refuse_in_continuation("save_checkpoint()");
  return impl().save({.model = true, .optimizer = true, .sync = true, .noise = true});
}

void Coordinator::set_model_state(const TensorMap& state) {
  detail::refuse_in_continuation("set_model_state()");
  impl().launcher.snapshot().send({.model = &state});
  impl().load({{.model = true}});
}

void Coordinator::set_optimizer_state(const TensorMap& state) {
  detail::refuse_in_continuation("set_optimizer_state()");
  impl().launcher.snapshot().send({.optimizer = &state});
  impl().load({{.optimizer = true}});
}

void Coordinator::load_checkpoint(const Checkpoint& checkpoint) {
  detail::refuse_in_continuation("load_checkpoint()");
  impl().load(impl().stage(checkpoint));
}

void Coordinator::restart(const Checkpoint& checkpoint) {
  detail::refuse_in_continuation("restart()");
  // Staging checks the tensors, which should refuse a wrong checkpoint before any replica goes.
  impl().stage(checkpoint);
  impl().restart();
  load_checkpoint(checkpoint);
}

bool Coordinator::can_grow() const { return impl().launcher.can_grow(); }

void Coordinator::resize(int replicas) {
  detail::refuse_in_continuation("resize()");
  const Checkpoint state = save_checkpoint();
  impl().launcher.resize(replicas);
  restart(state);
}

Future<void> Coordinator::send(int rank, const rpc::PrepareBatch& call) {
  require(call.id >= 0, "the batch id {} is negative, and those are the coordinator's own",
          call.id);
  return impl().pool().call(rank, call);
}

Future<bool> Coordinator::send(int rank, const rpc::CheckOverflow& call) {
  return impl().pool().call(rank, call);
}

}  // namespace lockstep

#include "replica/calls/replica.hpp"

#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>
#include <cmath>

#include "futures/server.hpp"
#include "replica/calls/call_peers.hpp"
#include "replica/optimizer/loss_scaler.hpp"

namespace lockstep::replica {
namespace {

constexpr std::int64_t steps_a_preconditioner_lasts = 16;

/// The device must have finished the pass.
BatchResult completed(PassResult pass) {
  if (pass.complete) pass.complete(pass.known);
  return std::move(pass.known);
}

/// Any other failure is thrown on.
std::string out_of_memory_message(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::bad_alloc& error) {
    return error.what();
  } catch (...) {
    throw futures::FailedAfterCollective(failure);
  }
}

/// All of a team see the same statistics, and so come to the same verdict.
UpdateOutcome judge(const PendingGradient& gradient, double denominator, double norm) {
  if (gradient.failed) return UpdateOutcome::batch_failed;
  if (gradient.batches == 0 || denominator <= 0) return UpdateOutcome::empty;
  return std::isfinite(norm) ? UpdateOutcome::applied : UpdateOutcome::non_finite;
}

std::unique_ptr<SyncStrategy> strategy_for(const SyncSetup& setup) {
  return std::visit([&](const auto& options) { return make_strategy(options, setup); },
                    setup.options.sync.strategy);
}

double first_lr(const rpc::Update& request) {
  for (const std::optional<double> lr : request.lrs) {
    if (lr) return *lr;
  }
  return 0;
}

}  // namespace

Replica::Replica(Device& device, std::unique_ptr<Communicator> communicator,
                 std::unique_ptr<Model> model, futures::SharedSegment& snapshot,
                 const rpc::Join& options)
    : communicator_(std::move(communicator)),
      world_(device, *communicator_, model->spec(), options.rendezvous.bucket_bytes),
      extensions_(model->extensions()),
      sync_(strategy_for({world_, options, extensions_, *model})),
      state_(sync_->state()),
      snapshot_(snapshot, world_.layout, options, sync_->local_state(), communicator_->group()),
      meter_(options.measures_noise ? std::make_unique<NoiseMeter>(world_) : nullptr),
      reducer_(sync_->team(),
               meter_ ? ordered_summation(world_, meter_.get()) : sync_->make_summation(),
               options.measures_noise),
      model_(std::move(model)),
      optimizer_(sync_->team(), options.grouping, extensions_.optimizers),
      exchange_(world_),
      timeline_(*communicator_, options.profiled),
      loss_scaling_(options.loss_scaling) {
  if (extensions_.before_step) hook_.emplace(sync_->team(), extensions_.before_step);
  if (communicator_->rank() == 0) {
    model_->initialize(world_.layout.memory(snapshot_.weights(), snapshot_.buffers()));
  }
  model_->bind(state_.memory());
}

Replica::~Replica() {
  // Freeing a GPU's memory waits for its queued work too, but without a deadline.
  try {
    communicator_->wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that has aborted the work.
  }
}

void Replica::reserve(const rpc::Reserve& request) {
  reducer_.reserve(sync_->batches_of(request.batches).size());
}

void Replica::prepare_batch(const rpc::PrepareBatch& request) {
  Prepared& prepared = batches_[request.id] = {};
  timeline_.start();
  try {
    prepared.data = model_->prepare(request.batch);
  } catch (...) {
    // The call that uses the batch may be in flight already, and should fail with the real cause.
    prepared.error = std::current_exception();
    throw;
  }
  timeline_.mark("transfer");
}

void Replica::begin_update(const rpc::BeginUpdate& /*request*/) {
  const std::size_t traffic = sync_->traffic();
  timeline_.start();
  sync_->begin_update();
  timeline_.mark("sync");
  open_.traffic += sync_->traffic() - traffic;
}

rpc::ForwardReply Replica::forward(const rpc::Forward& request) {
  const RandomKey key = random_key(seed_, Purpose::training).child(sync_->updates().attempted);
  const Range ours = sync_->batches_of(request.batches.size());
  const auto await = [this](std::size_t parameter) { state_.await(parameter); };
  std::vector<PassResult> passes;
  const auto backward = [&](std::size_t place, Gradients& gradients) {
    const std::size_t index = open_.batches + ours.begin + place;
    const std::any batch = take_batch(request.batches[ours.begin + place]);
    state_.reset_buffers();
    passes.push_back(
        model_->forward(batch, {key.child(index), request.objective, await}, gradients));
    if (index == 0) state_.propose_buffers();
    if (meter_) meter_->count_batch(index, passes.back().known.sample_size);
    timeline_.mark("forward");
    return passes.back().known.sample_size;
  };

  const std::size_t traffic = sync_->traffic();
  sync_->hide_mean();
  timeline_.start();
  const std::exception_ptr failure = reducer_.accumulate(ours.size(), loss_scale_.value, backward);
  if (meter_) meter_->end_step(loss_scale_.value);
  timeline_.mark("exchange");
  open_.batches += request.batches.size();
  open_.traffic += sync_->traffic() - traffic;

  rpc::ForwardReply reply{std::vector<BatchResult>(passes.size())};
  std::ranges::transform(passes, reply.results.begin(), completed);
  if (failure) {
    for (const rpc::BatchId id : request.batches) batches_.erase(id);
    reply.out_of_memory = out_of_memory_message(failure);
  }
  return reply;
}

rpc::UpdateReply Replica::update(const rpc::Update& request) {
  const PendingGradient& gradient = reducer_.pending();
  const double denominator = denominator_for(request);
  const double norm = denominator > 0 ? optimizer_.norm(gradient, request) / denominator : 0;
  UpdateOutcome own = judge(gradient, denominator, norm);

  const std::size_t traffic = sync_->traffic();
  sync_->hide_mean();
  timeline_.start();
  BeforeStepHook::Result hooked;
  if (hook_ && own == UpdateOutcome::applied) {
    hooked = hook_->run(gradient.values, optimizer_.stepped(gradient, request), 1 / denominator);
    if (hooked.failed) own = UpdateOutcome::batch_failed;
    timeline_.mark("before_step");
  }

  const Decision verdict = sync_->agree({own, norm});
  rpc::UpdateReply reply{{.outcome = verdict.outcome,
                          .grad_norm = verdict.norm,
                          .lr = first_lr(request),
                          .loss_scale = loss_scale_.value,
                          .metrics = hooked.metrics,
                          .sync_seconds = gradient.sync_seconds}};
  UpdateResult& result = reply.result;
  if (loss_scaling_) result.outcome = adapt(loss_scale_, *loss_scaling_, result.outcome);
  if (result.outcome == UpdateOutcome::applied) {
    float* weights = state_.begin_change();
    if (own == UpdateOutcome::applied) {
      optimizer_.step(gradient, request, denominator, weights, state_.rounded());
    }
    state_.accept_buffers();
    if (meter_) reply.norms = measure_noise(result.loss_scale);
    timeline_.mark("optimizer");
  }
  result.staleness = sync_->end_update(result.outcome);
  timeline_.mark("sync");

  result.updates = sync_->updates();
  result.exchanged_bytes = static_cast<std::int64_t>(open_.traffic + sync_->traffic() - traffic);
  drop_update();
  if (hooked.failure) throw futures::FailedAfterCollective(hooked.failure);
  return reply;
}

/// After the optimizer's step. Adam's state is sharded, so the meter has a copy that is renewed
/// only now and then.
rpc::NormShares Replica::measure_noise(double loss_scale) {
  const PendingGradient& gradient = reducer_.pending();
  rpc::NormShares norms =
      meter_->finish(gradient.values, gradient.batches, gradient.sample_size, loss_scale);
  norms.preconditioned = optimizer_.preconditions();
  const std::int64_t steps = sync_->updates().applied + 1;
  if (steps == steps_to_settle || steps % steps_a_preconditioner_lasts == 0) renew_preconditioner();
  return norms;
}

void Replica::renew_preconditioner() {
  optimizer_.write_preconditioner(meter_->scales());
  meter_->publish_scales();
}

double Replica::denominator_for(const rpc::Update& request) const {
  const PendingGradient& gradient = reducer_.pending();
  if (gradient.batches == 0) return 0;
  const double share = static_cast<double>(gradient.batches) / static_cast<double>(open_.batches);
  const double samples =
      request.grad_denom ? *request.grad_denom * share : static_cast<double>(gradient.sample_size);
  return samples * loss_scale_.value;
}

void Replica::drop_update() {
  reducer_.clear();
  if (meter_) meter_->clear();
  open_ = {};
}

BatchResult Replica::evaluate(const rpc::Evaluate& request) {
  const std::any batch = take_batch(request.id);
  const RandomKey key = random_key(seed_, Purpose::evaluation).child(request.index);
  timeline_.start();
  state_.await_all();
  state_.reset_buffers();
  PassResult pass = model_->evaluate(batch, {key, request.objective});
  communicator_->wait();
  timeline_.mark("evaluation");
  return completed(std::move(pass));
}

BatchResult Replica::evaluate_set(const rpc::EvaluateSet& request) {
  std::vector<std::any> batches;
  try {
    for (const rpc::BatchId id : request.batches) batches.push_back(take_batch(id));
  } catch (...) {
    for (const rpc::BatchId id : request.batches) batches_.erase(id);
    throw;
  }
  begin_user_code();
  BatchResult result = extensions_.evaluate_set(batches, random_key(seed_, Purpose::evaluation));
  timeline_.mark("evaluation");
  return result;
}

Bytes Replica::call_one(const rpc::CallOne& request) { return run_call(request, nullptr); }

Bytes Replica::call_all(const rpc::CallAll& request) { return run_call(request.call, &exchange_); }

Bytes Replica::run_call(const rpc::CallOne& request, HostExchange* exchange) {
  begin_user_code();
  CallPeers peers(*communicator_, exchange);
  Bytes reply;
  try {
    reply = extensions_.calls.at(request.function)(request.arguments, peers);
  } catch (...) {
    const futures::FailedAfterCollective failure(std::current_exception());
    peers.leave(failure.what());
    throw futures::FailedAfterCollective(failure);
  }
  peers.leave(std::nullopt);
  timeline_.mark("call " + request.function);
  return reply;
}

/// Such code may wait for the device with no deadline, so no collective may be under way.
void Replica::begin_user_code() {
  state_.await_all();
  state_.reset_buffers();
  communicator_->wait();
  timeline_.start();
}

void Replica::swap_average(const rpc::SwapAverage& /*request*/) {
  sync_->hide_mean();
  optimizer_.average()->swap_with(state_.begin_change());
  state_.round();
  state_.publish();
}

void Replica::show_mean(const rpc::ShowMean& /*request*/) { sync_->show_mean(); }

std::vector<Span> Replica::take_spans(const rpc::TakeSpans& /*request*/) {
  return timeline_.take();
}

bool Replica::check_overflow(const rpc::CheckOverflow& /*request*/) {
  return !reducer_.pending().finite();
}

void Replica::zero_grad(const rpc::ZeroGrad& /*request*/) {
  sync_->abandon_update();
  drop_update();
}

void Replica::set_seed(const rpc::SetSeed& request) { seed_ = request.seed; }

rpc::SaveReply Replica::save_checkpoint(const rpc::SaveCheckpoint& request) {
  sync_->hide_mean();
  communicator_->wait();
  ::malloc_trim(0);  // The memory that is kept for the next batch makes room for the snapshot.
  const UpdateCounts updates = sync_->save(snapshot_, request);
  if (request.optimizer) optimizer_.save(snapshot_);
  if (meter_ && request.model && request.optimizer) meter_->save(snapshot_);
  communicator_->wait();
  const bool common_weights = request.model && snapshot_.index().own.empty();
  return {{seed_, updates, loss_scale_}, common_weights ? state_.checksum() : 0};
}

void Replica::load_checkpoint(const rpc::LoadCheckpoint& request) {
  zero_grad({});
  sync_->hide_mean();
  communicator_->wait();
  if (request.optimizer) {
    optimizer_.load(snapshot_);
  } else if (request.model && optimizer_.average() != nullptr) {
    optimizer_.average()->load(snapshot_.weights());
  }
  sync_->load(snapshot_, request);
  if (request.noise) {
    meter_->load(snapshot_);
  } else if (meter_) {
    meter_->forget_previous();
    renew_preconditioner();
  }
  if (request.position) {
    seed_ = request.position->seed;
    // A run that comes from fp16 into another precision leaves its scale behind.
    loss_scale_ = loss_scaling_ ? request.position->loss_scale : LossScale{};
  }
  communicator_->wait();
}

std::any Replica::take_batch(rpc::BatchId id) {
  auto entry = batches_.extract(id);
  if (entry.empty()) {
    throw UsageError(fmt::format("no batch is prepared under id {}; each is good for one use", id));
  }
  if (entry.mapped().error) std::rethrow_exception(entry.mapped().error);
  return std::move(entry.mapped().data);
}

}  // namespace lockstep::replica

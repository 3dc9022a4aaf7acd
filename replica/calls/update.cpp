// One update, as a replica makes it. docs/architecture.md follows it through this file.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "futures/server.hpp"
#include "replica/calls/replica.hpp"

namespace lockstep::replica {
namespace {

constexpr std::int64_t steps_a_preconditioner_lasts = 16;

/// Any other failure is rethrown.
std::string out_of_memory_message(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::bad_alloc& error) {
    return error.what();
  } catch (...) {
    throw futures::FailedIn("forward", failure);
  }
}

double first_lr(const LearningRates& lrs) {
  const auto first = std::ranges::find_if(lrs, [](auto lr) { return lr.has_value(); });
  return first != lrs.end() ? **first : 0;
}

}  // namespace

void Replica::prepare_batch(const rpc::PrepareBatch& request) {
  timeline_.start();
  batches_.prepare(*model_, request);
  timeline_.mark("transfer");
}

void Replica::begin_update(const rpc::BeginUpdate& /*request*/) {
  enter_call();
  sync_->begin_update();
  leave_call("sync");
}

rpc::ForwardReply Replica::forward(const rpc::Forward& request) {
  const RandomKey key = random_key(seed_, Purpose::training).child(sync_->updates().attempted);
  const Range ours = sync_->batches_of(request.batches.size());
  const double loss_scale = loss_scaler_.scale().value;
  const auto await = [this](std::size_t parameter) { state_.await(parameter); };
  std::vector<PassResult> passes;
  const auto run_model = [&](std::size_t place, Gradients& gradients) {
    const std::size_t index = open_.batches + ours.begin + place;
    const std::any batch = batches_.take(request.batches[ours.begin + place]);
    state_.reset_buffers();
    const PassContext pass{key.child(index), request.objective, await};
    passes.push_back(pass_over(batch, [&] { return model_->forward(batch, pass, gradients); }));
    if (index == 0) state_.propose_buffers();
    if (meter_) meter_->count_batch(index, passes.back().known.sample_size);
    timeline_.mark("forward");
    return passes.back().known.sample_size;
  };

  enter_call();
  const std::exception_ptr failure = reducer_.accumulate(ours.size(), loss_scale, run_model);
  if (meter_) meter_->end_step(loss_scale);
  open_.batches += request.batches.size();
  leave_call("exchange");

  rpc::ForwardReply reply{std::vector<BatchResult>(passes.size())};
  std::ranges::transform(passes, reply.results.begin(), completed);
  if (failure) {
    batches_.discard(request.batches);
    note_failure(failure);
    reply.out_of_memory = out_of_memory_message(failure);
  }
  return reply;
}

/// The update tells it again, since nobody need have looked at the reply of `forward`.
void Replica::note_failure(const std::exception_ptr& failure) {
  if (!open_.batch_error.empty()) return;
  open_.batch_error = fmt::format("replica {} failed in {}", communicator_->rank(),
                                  futures::FailedIn("forward", failure).what());
}

rpc::UpdateReply Replica::update(const rpc::Update& request) {
  enter_call();
  sync_->combine(reducer_.pending(), optimizer_.with_rate(request.lrs), loss_scaler_.scale().value);
  const StepPlan plan = plan_step(request);
  const Decision own = run_hook(plan, check_gradient(plan));
  Decision agreed = require_gradient(sync_->agree(own));
  agreed.outcome = loss_scaler_.adapt(agreed.outcome);
  if (agreed.outcome == UpdateOutcome::applied) apply(plan, own);
  return finish_update(plan, agreed);
}

Replica::StepPlan Replica::plan_step(const rpc::Update& request) const {
  const PendingGradient& gradient = reducer_.pending();
  const double loss_scale = loss_scaler_.scale().value;
  if (gradient.batches == 0) return {request.lrs, loss_scale};
  const double share = static_cast<double>(gradient.batches) / static_cast<double>(open_.batches);
  const double samples =
      request.grad_denom ? *request.grad_denom * share : static_cast<double>(gradient.sample_size);
  return {request.lrs, loss_scale, samples * loss_scale};
}

/// All replicas of a shard group see the same statistics, and so come to the same decision.
Decision Replica::check_gradient(const StepPlan& plan) const {
  const PendingGradient& gradient = reducer_.pending();
  const bool empty = plan.denominator <= 0;
  const double norm = empty ? 0 : optimizer_.norm(gradient, plan.lrs) / plan.denominator;
  if (gradient.failed) return {UpdateOutcome::batch_failed, norm};
  if (empty) return {UpdateOutcome::empty, norm};
  return {std::isfinite(norm) ? UpdateOutcome::applied : UpdateOutcome::non_finite, norm,
          std::ranges::count(gradient.used, true) > 0};
}

Decision Replica::run_hook(const StepPlan& plan, Decision own) {
  if (!hook_ || own.outcome != UpdateOutcome::applied) return own;
  const PendingGradient& gradient = reducer_.pending();
  open_.hook =
      hook_->run(gradient.values, optimizer_.stepped(gradient, plan.lrs), 1 / plan.denominator);
  timeline_.mark("before_step");
  open_.failure = open_.hook.failure;
  if (open_.hook.failed) own.outcome = UpdateOutcome::batch_failed;
  return own;
}

Decision Replica::require_gradient(Decision agreed) {
  if (agreed.outcome != UpdateOutcome::applied || agreed.has_gradient) return agreed;
  open_.failure = std::make_exception_ptr(
      UsageError("no parameter got a gradient from any batch; the loss must not be detached from "
                 "the parameters, or computed with gradients turned off"));
  return {UpdateOutcome::batch_failed};
}

/// A shard group that had no batch takes no step, although the update as a whole is applied.
void Replica::apply(const StepPlan& plan, Decision own) {
  float* weights = state_.begin_change();
  if (own.outcome == UpdateOutcome::applied) {
    optimizer_.step(reducer_.pending(), plan.lrs, plan.denominator, weights, state_.rounded());
  }
  state_.accept_buffers();
  if (meter_) measure_noise(plan.loss_scale);
  timeline_.mark("optimizer");
}

/// Adam's state is sharded, so the meter has a copy that is renewed only now and then.
void Replica::measure_noise(double loss_scale) {
  const PendingGradient& gradient = reducer_.pending();
  open_.norms = meter_->finish(gradient.values, gradient.batches, gradient.sample_size, loss_scale);
  open_.norms.preconditioned = optimizer_.preconditions();
  const std::int64_t steps = sync_->updates().applied + 1;
  if (steps == steps_to_settle || steps % steps_a_preconditioner_lasts == 0) renew_preconditioner();
}

void Replica::renew_preconditioner() {
  optimizer_.write_preconditioner(meter_->scales());
  meter_->publish_scales();
}

/// The strategy publishes the new weights here.
rpc::UpdateReply Replica::finish_update(const StepPlan& plan, Decision decision) {
  const std::int64_t staleness = sync_->end_update(decision.outcome);
  leave_call("sync");
  rpc::UpdateReply reply{{.outcome = decision.outcome,
                          .updates = sync_->updates(),
                          .grad_norm = decision.norm,
                          .lr = first_lr(plan.lrs),
                          .loss_scale = plan.loss_scale,
                          .metrics = std::move(open_.hook.metrics),
                          .exchanged_bytes = static_cast<std::int64_t>(open_.traffic),
                          .staleness = staleness,
                          .sync_seconds = reducer_.pending().sync_seconds,
                          .error = std::move(open_.batch_error)},
                         std::move(open_.norms)};
  const std::exception_ptr failure = open_.failure;
  drop_update();
  if (failure) throw futures::FailedAfterCollective(failure);
  return reply;
}

void Replica::zero_grad(const rpc::ZeroGrad& /*request*/) {
  sync_->abandon_update();
  drop_update();
}

void Replica::drop_update() {
  reducer_.clear();
  if (meter_) meter_->clear();
  open_ = {};
}

/// These two enclose each call of an update, and account for its time and its traffic.
void Replica::enter_call() {
  sync_->hide_mean();
  open_.traffic_at_entry = sync_->traffic();
  timeline_.start();
}

void Replica::leave_call(std::string_view phase) {
  timeline_.mark(phase);
  open_.traffic += sync_->traffic() - open_.traffic_at_entry;
}

}  // namespace lockstep::replica

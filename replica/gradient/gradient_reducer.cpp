#include "replica/gradient/gradient_reducer.hpp"

#include <fmt/core.h>

#include <chrono>

namespace lockstep::replica {

GradientReducer::GradientReducer(const Workspace& workspace, std::unique_ptr<Summation> summation,
                                 bool timed)
    : workspace_(workspace),
      statistics_(workspace),
      summation_(std::move(summation)),
      timed_(timed) {}

std::exception_ptr GradientReducer::accumulate(std::size_t count, double loss_scale,
                                               const RunModel& run_model) {
  if (count == 0) return nullptr;
  const Range batches{pending_.batches, pending_.batches + count};
  step_ = {.loss_scale = loss_scale};
  summation_->begin_step(batches);

  std::exception_ptr failure;
  const Range share =
      share_of(workspace_.communicator.rank(), workspace_.communicator.size(), count);
  for (std::size_t i = share.begin; i < share.end && !failure; ++i) {
    step_.last_batch = i + 1 == share.end;
    failure = run_batch(batches.begin + i, [&] { return run_model(i, *this); });
  }

  if (timed_) workspace_.communicator.wait_for_compute();
  const auto computed = std::chrono::steady_clock::now();
  const std::size_t buckets = workspace_.sharding.buckets.size();
  while (step_.offered < buckets) offer_next_bucket();
  while (step_.exchanged < buckets) reduce_next_bucket();

  pending_ = {statistics_.gather(), batches.end, summation_->total(), pending_.sync_seconds};
  const std::chrono::duration<double> synced = std::chrono::steady_clock::now() - computed;
  if (timed_) pending_.sync_seconds += synced.count();
  return failure;
}

void GradientReducer::clear() {
  pending_ = {};
  statistics_.clear();
}

std::exception_ptr GradientReducer::run_batch(std::size_t index,
                                              const std::function<std::int64_t()>& run_model) {
  const Layout& layout = workspace_.layout;
  step_.gradient = summation_->begin_batch(index);
  step_.announced.assign(layout.parameters.size(), false);
  step_.unused.assign(layout.parameters.size(), false);

  std::exception_ptr failure;
  try {
    const std::int64_t sample_size = run_model();
    if (sample_size < 0)
      throw UsageError(
          fmt::format("a batch's sample_size must be at least 0, not {}", sample_size));
    statistics_.count_batch(sample_size, step_.unused);
  } catch (...) {
    failure = std::current_exception();
    statistics_.count_failure();
  }
  if (step_.exchange_error) std::rethrow_exception(step_.exchange_error);

  // The last batch is settled bucket by bucket instead, as each is offered.
  if (!step_.last_batch) summation_->settle();
  return failure;
}

float* GradientReducer::of(std::size_t parameter) {
  const Layout& layout = workspace_.layout;
  return step_.gradient + layout.parameters[layout.checked("Gradients::of", parameter)].begin;
}

void GradientReducer::mark_unused(std::size_t parameter) {
  step_.unused[workspace_.layout.checked("Gradients::mark_unused", parameter)] = true;
}

void GradientReducer::announce(std::size_t parameter) {
  if (step_.announced[workspace_.layout.checked("Gradients::announce", parameter)]) {
    throw UsageError(fmt::format("the gradient of '{}' was announced twice in one batch",
                                 workspace_.layout.spec.parameters[parameter].name));
  }
  step_.announced[parameter] = true;
  if (!step_.last_batch || step_.exchange_error) return;
  try {
    while (next_bucket_is_announced()) offer_next_bucket();
    while (step_.exchanged < step_.offered && workspace_.communicator.offers_are_in()) {
      reduce_next_bucket();
    }
  } catch (...) {
    // Thrown through the model, this would pass for a failed batch, which the pool survives.
    step_.exchange_error = std::current_exception();
  }
}

bool GradientReducer::next_bucket_is_announced() const {
  if (step_.offered == workspace_.sharding.buckets.size()) return false;
  const Range parameters = workspace_.sharding.buckets[step_.offered].parameters;
  for (std::size_t parameter = parameters.begin; parameter < parameters.end; ++parameter) {
    if (!step_.announced[parameter]) return false;
  }
  return true;
}

void GradientReducer::offer_next_bucket() {
  summation_->offer(workspace_.sharding.buckets[step_.offered++]);
}

void GradientReducer::reduce_next_bucket() {
  const Bucket& bucket = workspace_.sharding.buckets[step_.exchanged++];
  summation_->reduce(bucket, statistics_.block_norms(bucket));
}

}  // namespace lockstep::replica

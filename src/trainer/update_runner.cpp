#include "src/trainer/update_runner.hpp"

#include <cmath>
#include <utility>

#include "src/support/require.hpp"
#include "src/trainer/divergence.hpp"

namespace lockstep {
namespace {

constexpr const char* advice =
    "use smaller batches (--max-tokens) and more of them an update (--batches-per-update)";

}  // namespace

std::int64_t UpdateRunner::batch_count(std::int64_t update, DataPosition from) const {
  const std::int64_t left = run_.data.batch_count(from.epoch) - from.batch;
  return std::min<std::int64_t>(run_.batch_sizes.batches_in(update), left);
}

void UpdateRunner::try_largest_batch() {
  if (run_.options.on_out_of_memory == OnOutOfMemory::skip) return;
  const std::optional<Batch> largest = run_.data.largest_batch();
  if (!largest) return;
  // Where updates overlap, a step goes whole to one replica, and to each in turn.
  const std::size_t count = replicas_.replicas().size();
  const std::size_t at_once = run_.overlaps_updates ? 1 : count;
  for (const Step& step : run_.options.steps) {
    for (std::size_t tried = 0; tried < count; tried += at_once) {
      try {
        replicas_.step(std::vector(at_once, *largest), step.objective);
      } catch (const BatchOutOfMemory& error) {
        replicas_.zero_grad();
        throw Error(fmt::format("the largest batch does not fit: {}; {}", error.what(), advice));
      }
      replicas_.zero_grad();
    }
  }
}

const UpdateRunner::Update& UpdateRunner::begin(std::int64_t number, DataPosition from,
                                                const UpdateOptions& factors) {
  if (in_flight_.empty()) counted_until_ = Clock::now();
  const bool ready =
      prefetched_ && prefetched_->from == from && replicas_.holds(*prefetched_->prepared);
  Update update = ready ? std::move(*prefetched_) : fetch(number, from);
  prefetched_.reset();

  for (const Step& step : run_.options.steps) {
    if (number % step.every != 0) continue;
    SentStep sent = send(update, step, factors);
    if (run_.overlaps_updates) {
      update.unanswered = std::move(sent);
    } else {
      receive(update, std::move(sent));
      if (update.result.outcome != UpdateOutcome::applied) continue;
    }
    update.applied_steps.push_back(&step);
  }
  return in_flight_.emplace_back(std::move(update));
}

std::optional<UpdateRunner::Update> UpdateRunner::take_ended(bool wait) {
  if (in_flight_.empty()) return std::nullopt;
  if (Update& oldest = in_flight_.front(); oldest.unanswered) {
    if (!wait && !oldest.unanswered->update.ready()) return std::nullopt;
    receive(oldest, std::move(*oldest.unanswered));
  }
  Update ended = std::move(in_flight_.front());
  in_flight_.pop_front();
  const Clock::time_point now = Clock::now();
  ended.seconds = std::chrono::duration<double>(now - std::exchange(counted_until_, now)).count();
  return ended;
}

UpdateRunner::SentStep UpdateRunner::send(Update& update, const Step& step, UpdateOptions options) {
  options.groups = step.groups;
  if (!update.prepared) update.prepared = replicas_.prepare_batches(update.batches);
  if (run_.data.sends_early()) prefetch_after(update);
  SentStep sent{&step, options,
                replicas_.forward(*std::exchange(update.prepared, {}), step.objective),
                replicas_.update_async(options)};
  prefetch_after(update);  // The replicas are busy now, which is the time to build their batches.
  return sent;
}

void UpdateRunner::prefetch_after(const Update& update) {
  if (prefetched_ || run_.limit_at(update.number, update.next)) return;
  prefetched_ = fetch(update.number + 1, update.next);
}

void UpdateRunner::receive(Update& update, SentStep sent) {
  BatchResult batches = forward_with_retries(update, sent);
  UpdateResult& result = update.result = sent.update.get();
  require_finite(update.number, result, replicas_.options());
  if (result.outcome == UpdateOutcome::empty) require_samples(update, batches);
  batches.metrics.merge(result.metrics);
  update.reports.push_back({.update = update.number,
                            .epoch = update.from.epoch,
                            .objective = sent.step->objective,
                            .batches = std::move(batches),
                            .lr = result.lr,
                            .grad_norm = result.grad_norm,
                            .overflow = result.outcome == UpdateOutcome::overflow,
                            .loss_scale = result.loss_scale,
                            .exchanged_bytes = result.exchanged_bytes,
                            .staleness = result.staleness});
}

/// An update may well have no samples, if all its labels are masked, say. But it then has no loss
/// either, and there are others that have some.
void UpdateRunner::require_samples(const Update& update, const BatchResult& batches) const {
  constexpr const char* remedy =
      "the model must set sample_size to the number of samples that its loss is summed over";
  require(batches.loss == 0 || std::isnan(batches.loss),
          "update {} has a loss of {:g} but a sample_size of 0; {}", update.number, batches.loss,
          remedy);
  const bool at_an_end = update.next.batch == 0 || run_.limit_at(update.number, update.next);
  require(!at_an_end || update.result.updates.applied > 0 || update.batches.empty(),
          "nothing was trained up to update {}, whose sample_size is 0; {}", update.number, remedy);
}

BatchResult UpdateRunner::forward_with_retries(Update& update, SentStep& sent) {
  std::vector<bool> retried(update.batches.size());
  while (true) {
    try {
      return sent.forward.get();
    } catch (const BatchOutOfMemory& error) {
      // The replicas have discarded the step without counting it, so a retry gets the same keys
      // unless other updates have begun meanwhile.
      const std::size_t index = error.batch();
      const bool again = retried[index];
      if (again && run_.options.on_out_of_memory == OnOutOfMemory::stop) {
        throw Error(
            fmt::format("update {} failed twice: {}; {}, or skip such batches (--on-oom skip)",
                        update.number, error.what(), advice));
      }
      run_.report(OutOfMemoryReport{error.rank(), error.what(), update.number, again});
      retried[index] = true;
      if (again) {
        update.batches.erase(update.batches.begin() + index);
        retried.erase(retried.begin() + index);
        ++update.skipped_batches;
      }
    }
    sent = send(update, *sent.step, sent.options);
  }
}

UpdateRunner::Update UpdateRunner::fetch(std::int64_t number, DataPosition from) {
  const Profiler::Scope timed(replicas_.options().profiler, "data");
  const std::int64_t count = run_.data.batch_count(from.epoch);
  require(from.batch < count, "epoch {} of the training data has no batch {}", from.epoch,
          from.batch);
  const std::int64_t end = from.batch + batch_count(number, from);
  Update update{number, from,
                end < count ? DataPosition{from.epoch, end} : DataPosition{from.epoch + 1, 0}};
  for (std::int64_t i = from.batch; i < end; ++i)
    update.batches.push_back(run_.data.batch(from.epoch, i));
  update.prepared = replicas_.prepare_batches(update.batches);
  return update;
}

}  // namespace lockstep

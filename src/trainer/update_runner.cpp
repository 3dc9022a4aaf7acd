#include "src/trainer/update_runner.hpp"

#include <utility>

#include "src/support/require.hpp"
#include "src/trainer/divergence.hpp"

namespace lockstep {
namespace {

constexpr const char* advice =
    "use smaller batches (--max-tokens) and more of them an update (--batches-per-update)";

}  // namespace

Timing UpdateRunner::Ended::timing(std::int64_t replicas) const {
  const auto samples = static_cast<double>(steps.front().batches.sample_size);
  const double each = batches > 0 ? samples / static_cast<double>(batches) : 0;
  return {{static_cast<int>(replicas), static_cast<int>(batches), each}, seconds, sync_seconds};
}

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

UpdateRunner::Begun UpdateRunner::begin(std::int64_t update, DataPosition from,
                                        const UpdateOptions& factors) {
  if (in_flight_.empty()) counted_until_ = Clock::now();
  const bool ready =
      prefetched_ && prefetched_->from == from && replicas_.holds(*prefetched_->prepared);
  Update made{ready ? std::move(*prefetched_) : fetch(update, from)};
  prefetched_.reset();

  Begun begun{.next = made.data.next};
  for (const Step& step : run_.options.steps) {
    if (update % step.every != 0) continue;
    SentStep sent = send(made.data, step, factors);
    if (run_.overlaps_updates) {
      made.unanswered = std::move(sent);
    } else if (receive(made, std::move(sent)) != UpdateOutcome::applied) {
      continue;
    }
    begun.applied.push_back(&step);
  }
  begun.batches = std::ssize(made.data.batches);
  in_flight_.push_back(std::move(made));
  return begun;
}

std::optional<UpdateRunner::Ended> UpdateRunner::take_ended(bool wait) {
  if (in_flight_.empty()) return std::nullopt;
  Update& oldest = in_flight_.front();
  if (oldest.unanswered) {
    if (!wait && !oldest.unanswered->update.ready()) return std::nullopt;
    receive(oldest, std::move(*oldest.unanswered));
  }
  const Clock::time_point now = Clock::now();
  const std::chrono::duration<double> seconds = now - std::exchange(counted_until_, now);
  Ended ended = std::move(oldest.ended);
  ended.next = oldest.data.next;
  ended.batches = std::ssize(oldest.data.batches);
  ended.skipped_batches = oldest.data.skipped;
  ended.seconds = seconds.count();
  in_flight_.pop_front();
  return ended;
}

UpdateRunner::SentStep UpdateRunner::send(UpdateData& data, const Step& step,
                                          UpdateOptions options) {
  options.groups = step.groups;
  if (!data.prepared) data.prepared = replicas_.prepare_batches(data.batches);
  SentStep sent{&step, options,
                replicas_.forward(*std::exchange(data.prepared, {}), step.objective),
                replicas_.update_async(options)};
  // The replicas are busy now, which is the time to build their next batches.
  if (!prefetched_ && !run_.limit_at(data.update, data.next)) {
    prefetched_ = fetch(data.update + 1, data.next);
  }
  return sent;
}

UpdateOutcome UpdateRunner::receive(Update& update, SentStep sent) {
  BatchResult batches = forward_with_retries(update.data, sent);
  UpdateResult result = sent.update.get();
  require_finite(update.data.update, result, replicas_.options());
  batches.metrics.merge(result.metrics);
  update.ended.applied = result.outcome == UpdateOutcome::applied;
  update.ended.sync_seconds = result.sync_seconds;
  update.ended.norms = result.norms;
  update.ended.steps.push_back({.update = update.data.update,
                                .epoch = update.data.from.epoch,
                                .objective = sent.step->objective,
                                .batches = std::move(batches),
                                .lr = result.lr,
                                .grad_norm = result.grad_norm,
                                .overflow = result.outcome == UpdateOutcome::overflow,
                                .loss_scale = result.loss_scale,
                                .exchanged_bytes = result.exchanged_bytes,
                                .staleness = result.staleness});
  return result.outcome;
}

BatchResult UpdateRunner::forward_with_retries(UpdateData& data, SentStep& sent) {
  std::vector<bool> retried(data.batches.size());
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
                        data.update, error.what(), advice));
      }
      run_.report(OutOfMemoryReport{error.rank(), error.what(), data.update, again});
      retried[index] = true;
      if (again) {
        data.batches.erase(data.batches.begin() + index);
        retried.erase(retried.begin() + index);
        ++data.skipped;
      }
    }
    sent = send(data, *sent.step, sent.options);
  }
}

UpdateRunner::UpdateData UpdateRunner::fetch(std::int64_t update, DataPosition from) {
  const Profiler::Scope timed(replicas_.options().profiler, "data");
  const std::int64_t count = run_.data.batch_count(from.epoch);
  require(from.batch < count, "epoch {} of the training data has no batch {}", from.epoch,
          from.batch);
  const std::int64_t end = from.batch + batch_count(update, from);
  UpdateData data{update, from,
                  end < count ? DataPosition{from.epoch, end} : DataPosition{from.epoch + 1, 0}};
  for (std::int64_t i = from.batch; i < end; ++i)
    data.batches.push_back(run_.data.batch(from.epoch, i));
  data.prepared = replicas_.prepare_batches(data.batches);
  return data;
}

}  // namespace lockstep

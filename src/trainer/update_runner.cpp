#include "src/trainer/update_runner.hpp"

#include <utility>

#include "src/coordinator/sync/sync_options.hpp"
#include "src/support/require.hpp"
#include "src/trainer/divergence.hpp"

namespace lockstep {
namespace {

constexpr const char* advice =
    "use smaller batches (--max-tokens) and more of them an update (--batches-per-update)";

}  // namespace

UpdateRunner::UpdateRunner(Coordinator& replicas, DataSource& data, const TrainerOptions& options,
                           Reporter& report, Plan plan)
    : replicas_(replicas),
      data_(data),
      options_(options),
      report_(report),
      plan_(std::move(plan)) {}

void UpdateRunner::try_largest_batch() {
  if (options_.on_out_of_memory == OnOutOfMemory::skip) return;
  const std::optional<Batch> largest = data_.largest_batch();
  if (!largest) return;
  // An asynchronous step goes whole to one replica, and to each in turn.
  const std::size_t count = replicas_.replicas().size();
  const std::size_t at_once = uses<Asynchronous>(replicas_.options()) ? 1 : count;
  for (const Step& step : options_.steps) {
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
  if (underway_.empty()) counted_until_ = Clock::now();
  const bool ready =
      prefetched_ && prefetched_->from == from && replicas_.holds(*prefetched_->prepared);
  Update made{ready ? std::move(*prefetched_) : load_from(update, from)};
  prefetched_.reset();

  Begun begun{.next = made.load.next};
  for (const Step& step : options_.steps) {
    if (update % step.every != 0) continue;
    SentStep sent = send(made.load, step, factors);
    if (uses<Asynchronous>(replicas_.options())) {
      made.unanswered = std::move(sent);
    } else if (receive(made, std::move(sent)) != UpdateOutcome::applied) {
      continue;
    }
    begun.applied.push_back(&step);
  }
  begun.batches = std::ssize(made.load.batches);
  underway_.push_back(std::move(made));
  return begun;
}

std::optional<UpdateRunner::Ended> UpdateRunner::take_ended(bool wait) {
  if (underway_.empty()) return std::nullopt;
  Update& oldest = underway_.front();
  if (oldest.unanswered) {
    if (!wait && !oldest.unanswered->update.ready()) return std::nullopt;
    receive(oldest, std::move(*oldest.unanswered));
  }
  const Clock::time_point now = Clock::now();
  const std::chrono::duration<double> seconds = now - std::exchange(counted_until_, now);
  Ended ended = std::move(oldest.ended);
  ended.next = oldest.load.next;
  ended.batches = std::ssize(oldest.load.batches);
  ended.skipped_batches = oldest.load.skipped;
  ended.seconds = seconds.count();
  underway_.pop_front();
  return ended;
}

UpdateRunner::SentStep UpdateRunner::send(Load& load, const Step& step, UpdateOptions options) {
  options.groups = step.groups;
  if (!load.prepared) load.prepared = replicas_.prepare_batches(load.batches);
  SentStep sent{&step, options,
                replicas_.forward(*std::exchange(load.prepared, {}), step.objective),
                replicas_.update_async(options)};
  // The replicas are busy now, which is the time to build their next batches.
  if (!prefetched_ && !plan_.ends_with(load.update, load.next)) {
    prefetched_ = load_from(load.update + 1, load.next);
  }
  return sent;
}

UpdateOutcome UpdateRunner::receive(Update& update, SentStep sent) {
  BatchResult batches = forward_with_retries(update.load, sent);
  UpdateResult result = sent.update.get();
  require_finite(update.load.update, result, replicas_.options());
  batches.metrics.merge(result.metrics);
  update.ended.applied = result.outcome == UpdateOutcome::applied;
  update.ended.sync_seconds = result.sync_seconds;
  update.ended.norms = result.norms;
  update.ended.steps.push_back({.update = update.load.update,
                                .epoch = update.load.from.epoch,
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

BatchResult UpdateRunner::forward_with_retries(Load& load, SentStep& sent) {
  std::vector<bool> retried(load.batches.size());
  while (true) {
    try {
      return sent.forward.get();
    } catch (const BatchOutOfMemory& error) {
      // The replicas have discarded the step without counting it, so a retry gets the same keys
      // unless other updates have begun meanwhile.
      const std::size_t index = error.batch();
      const bool again = retried[index];
      if (again && options_.on_out_of_memory == OnOutOfMemory::stop) {
        throw Error(
            fmt::format("update {} failed twice: {}; {}, or skip such batches (--on-oom skip)",
                        load.update, error.what(), advice));
      }
      report_(OutOfMemoryReport{error.rank(), error.what(), load.update, again});
      retried[index] = true;
      if (again) {
        load.batches.erase(load.batches.begin() + index);
        retried.erase(retried.begin() + index);
        ++load.skipped;
      }
    }
    sent = send(load, *sent.step, sent.options);
  }
}

UpdateRunner::Load UpdateRunner::load_from(std::int64_t update, DataPosition from) {
  const Profiler::Scope timed(replicas_.options().profiler, "data");
  const std::int64_t count = data_.batch_count(from.epoch);
  require(from.batch < count, "epoch {} of the training data has no batch {}", from.epoch,
          from.batch);
  const std::int64_t end = std::min(count, from.batch + plan_.most_batches(update));
  Load load{update, from,
            end < count ? DataPosition{from.epoch, end} : DataPosition{from.epoch + 1, 0}};
  for (std::int64_t i = from.batch; i < end; ++i)
    load.batches.push_back(data_.batch(from.epoch, i));
  load.prepared = replicas_.prepare_batches(load.batches);
  return load;
}

}  // namespace lockstep

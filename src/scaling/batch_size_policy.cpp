#include "src/scaling/batch_size_policy.hpp"

#include <algorithm>
#include <locale>
#include <sstream>

#include "src/checkpoint/sections.hpp"

namespace lockstep {
namespace {

constexpr std::size_t timings_kept = 100;
constexpr int warm_up_updates = 2;
constexpr std::int64_t timings_for_a_first_choice = 8;
constexpr double least_speedup = 1.05;

}  // namespace

BatchSizePolicy::BatchSizePolicy(const TrainerOptions& options)
    : options_(options),
      adaptive_(options.scaling.max_batches > 0 && options.scaling.replay.empty()) {
  if (adaptive_ || !options.scaling.replay.empty()) journal_.emplace(options);
}

void BatchSizePolicy::start() {
  if (journal_) journal_->rewrite();
}

void BatchSizePolicy::resume(const Checkpoint& saved, std::int64_t update, bool timings_hold) {
  if (journal_) journal_->resume(saved, update);
  if (!timings_hold) timings_.clear();
}

void BatchSizePolicy::note_new_replicas() {
  untimed_ = warm_up_updates;
  until_choice_ = std::min(options_.scaling.choice_interval, timings_for_a_first_choice);
}

void BatchSizePolicy::note(const Timing& timing) {
  if (!adaptive_ || timing.workload.batch_samples <= 0) return;
  if (untimed_ > 0) {
    --untimed_;
    return;
  }
  if (timings_.size() >= timings_kept) timings_.erase(timings_.begin());
  timings_.push_back(timing);
  --until_choice_;
}

/// The next update's batches have been sent, so a choice holds from the one after.
std::optional<BatchChoiceReport> BatchSizePolicy::choose(std::int64_t update,
                                                         const GradientNoise& noise) {
  if (!adaptive_ || until_choice_ > 0 || update + 2 < journal_->open_from()) return std::nullopt;
  until_choice_ = options_.scaling.choice_interval;
  double samples = 0;
  for (const Timing& timing : timings_) samples += timing.workload.batch_samples;
  const Workload now{timings_.back().workload.replicas, batches_in(update + 1),
                     samples / static_cast<double>(timings_.size())};
  BatchChoiceReport choice =
      best_batch_count(options_.scaling, ThroughputModel::fit(timings_), noise, now);
  choice.update = update + 2;
  journal_->record(choice);
  return choice;
}

void BatchSizePolicy::save(Checkpoint& checkpoint) const {
  if (journal_) journal_->save(checkpoint);
  if (!adaptive_) return;
  std::string& text = checkpoint.sections["throughput"]["timings"];
  text.clear();
  for (const auto& [workload, seconds, sync_seconds] : timings_) {
    text += fmt::format("{} {} {} {} {}\n", workload.replicas, workload.batches,
                        workload.batch_samples, seconds, sync_seconds);
  }
}

void BatchSizePolicy::load(const Checkpoint& checkpoint) {
  timings_.clear();
  std::istringstream text(section_of(checkpoint, "throughput")["timings"]);
  text.imbue(std::locale::classic());
  for (Timing each; text >> each.workload.replicas >> each.workload.batches >>
                    each.workload.batch_samples >> each.seconds >> each.sync_seconds;) {
    if (each.workload.replicas > 0 && each.workload.batches > 0) timings_.push_back(each);
  }
}

BatchChoiceReport best_batch_count(const BatchScaling& scaling, const ThroughputModel& model,
                                   const GradientNoise& noise, Workload current) {
  const auto seconds_of = [&](int batches) {
    return model.update_seconds({current.replicas, batches, current.batch_samples});
  };
  const auto goodput_of = [&](int batches) {
    return noise.gain(static_cast<double>(batches) / scaling.base_batches) / seconds_of(batches);
  };
  // A run that resumes with a lower limit may be above it.
  int best = std::clamp(current.batches, scaling.base_batches, scaling.max_batches);
  double to_beat = goodput_of(best) * least_speedup;
  for (int batches = scaling.base_batches; batches <= scaling.max_batches; ++batches) {
    const double goodput = goodput_of(batches);
    if (goodput <= to_beat) continue;
    best = batches;
    to_beat = goodput;
  }
  return {.batches = best,
          .predicted_seconds = seconds_of(best),
          .predicted_speedup = goodput_of(best) / goodput_of(current.batches)};
}

}  // namespace lockstep

#include "src/scaling/batch_chooser.hpp"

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

void BatchChooser::note_new_replicas() {
  untimed_ = warm_up_updates;
  until_choice_ = std::min(scaling_.choice_interval, timings_for_a_first_choice);
}

void BatchChooser::note(const Timing& timing) {
  if (untimed_ > 0) {
    --untimed_;
    return;
  }
  if (timings_.size() >= timings_kept) timings_.erase(timings_.begin());
  timings_.push_back(timing);
  --until_choice_;
}

std::optional<BatchChoiceReport> BatchChooser::choose(int current, const GradientNoise& noise) {
  if (until_choice_ > 0) return std::nullopt;
  until_choice_ = scaling_.choice_interval;
  double samples = 0;
  for (const Timing& timing : timings_) samples += timing.workload.batch_samples;
  const Workload now{timings_.back().workload.replicas, current,
                     samples / static_cast<double>(timings_.size())};
  return best_batch_count(scaling_, ThroughputModel::fit(timings_), noise, now);
}

void BatchChooser::save(Checkpoint& checkpoint) const {
  std::string& text = checkpoint.sections["throughput"]["timings"];
  text.clear();
  for (const auto& [workload, seconds, sync_seconds] : timings_) {
    text += fmt::format("{} {} {} {} {}\n", workload.replicas, workload.batches,
                        workload.batch_samples, seconds, sync_seconds);
  }
}

void BatchChooser::load(const Checkpoint& checkpoint) {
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

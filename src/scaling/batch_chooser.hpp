#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lockstep/callback.hpp"
#include "lockstep/scaling.hpp"
#include "src/scaling/throughput_model.hpp"

namespace lockstep {

/// Times the updates, and picks the number of batches that promises the most progress a second.
class BatchChooser {
 public:
  /// `scaling` has its base filled in, and must outlive this.
  explicit BatchChooser(const BatchScaling& scaling) : scaling_(scaling) {}

  /// The next choice comes as soon as the new replicas have been timed.
  void note_new_replicas();
  void note(const Timing& timing);

  /// If a choice is due.
  [[nodiscard]] std::optional<BatchChoiceReport> choose(int current, const GradientNoise& noise);

  void save(Checkpoint& checkpoint) const;
  void load(const Checkpoint& checkpoint);
  void forget_timings() { timings_.clear(); }

 private:
  const BatchScaling& scaling_;
  std::vector<Timing> timings_;  ///< The latest, so that the fit follows a machine that changes.
  int untimed_ = 0;              ///< Updates that are yet to warm the replicas up.
  std::int64_t until_choice_ = 0;
};

/// The count from the base to the most with the best goodput, or `current` unless that is over 5%
/// better. The report's `update` is left for the caller.
BatchChoiceReport best_batch_count(const BatchScaling& scaling, const ThroughputModel& model,
                                   const GradientNoise& noise, Workload current);

}  // namespace lockstep

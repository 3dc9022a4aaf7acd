#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "src/scaling/batch_journal.hpp"
#include "src/scaling/throughput_model.hpp"

namespace lockstep {

/// How many batches each update takes: a fixed number, those of a journal that is replayed, or
/// those that promise the most progress a second, going by the latest timings.
class BatchSizePolicy {
 public:
  /// `options` has its base filled in, and must outlive this.
  explicit BatchSizePolicy(const TrainerOptions& options);

  /// The most. An epoch's last update takes what is left.
  [[nodiscard]] int batches_in(std::int64_t update) const {
    return journal_ ? journal_->batches_in(update) : options_.batches_per_update;
  }

  /// Before the first update, and after `load` if the run resumes from a checkpoint.
  void start();
  void resume(const Checkpoint& saved, std::int64_t update, bool timings_hold);

  /// The next choice comes as soon as the new replicas have been timed.
  void note_new_replicas();
  void note(const Timing& timing);

  /// Makes and records a choice, if one is due after `update`.
  std::optional<BatchChoiceReport> choose(std::int64_t update, const GradientNoise& noise);

  void save(Checkpoint& checkpoint) const;
  void load(const Checkpoint& checkpoint);

 private:
  const TrainerOptions& options_;
  bool adaptive_;
  std::optional<BatchJournal> journal_;
  std::vector<Timing> timings_;  ///< The latest, so that the fit follows a machine that changes.
  int untimed_ = 0;              ///< Updates that are yet to warm the replicas up.
  std::int64_t until_choice_ = 0;
};

/// The count from the base to the most with the best goodput, or `current` unless that is over 5%
/// better. The report's `update` is left for the caller.
BatchChoiceReport best_batch_count(const BatchScaling& scaling, const ThroughputModel& model,
                                   const GradientNoise& noise, Workload current);

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/checkpoint.hpp"
#include "lockstep/data.hpp"

namespace lockstep {

/// The next batch that a run will take.
struct DataPosition {
  std::int64_t epoch = 1;
  std::int64_t batch = 0;

  friend bool operator==(DataPosition, DataPosition) = default;
};

/// How far a run has come, and how its validations have gone. A score is the monitored value, with
/// the sign that makes lower better.
struct TrainerState {
  /// Throws `UsageError` if no trainer wrote the checkpoint.
  static TrainerState from(const Checkpoint& checkpoint);
  void save(Checkpoint& checkpoint) const;

  /// Returns whether `score` is the best so far. A validation that is not `scheduled` happens only
  /// because the run ends there. It leaves patience alone, so that a run which is later extended
  /// stops where an unbroken one would.
  bool note_validation(double score, double min_delta, bool scheduled);

  /// Returns whether this update, with `score`, is now among the best `count`.
  bool rank_among_best(double score, std::size_t count);
  [[nodiscard]] std::vector<std::int64_t> best_updates() const;
  /// Those whose checkpoints are never pruned: the best, and the ones before a change.
  [[nodiscard]] std::vector<std::int64_t> kept_updates() const;

  /// The data may be new, so the place in it moves on to the next epoch if this one has ended.
  void note_change(std::string words, DataSource& data);

  static void fields(auto& self, auto visit) {
    visit("update", self.update);
    visit("epoch", self.next.epoch);
    visit("batch", self.next.batch);
    visit("validated_update", self.validated_update);
    visit("best_score", self.best_score);
    visit("score_to_beat", self.score_to_beat);
    visit("validations_without_gain", self.validations_without_gain);
    visit("skipped_batches", self.skipped_batches);
  }

  std::int64_t update = 0;  ///< The last one made. It may have had several steps.
  DataPosition next;
  std::int64_t validated_update = -1;
  double best_score = std::numeric_limits<double>::infinity();
  double score_to_beat = std::numeric_limits<double>::infinity();  ///< For patience.
  std::int64_t validations_without_gain = 0;
  std::int64_t skipped_batches = 0;
  std::set<std::pair<double, std::int64_t>> best;  ///< Scores with their updates.
  /// What the experiment was changed in on purpose, by the last update before each change.
  std::map<std::int64_t, std::string> changes;

  // These two are in a snapshot, but not in a checkpoint.
  bool unsaved = false;  ///< Whether anything has changed since the last checkpoint.
  bool training_started = false;
};

}  // namespace lockstep

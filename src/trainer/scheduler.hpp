#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "lockstep/trainer.hpp"

namespace lockstep {

/// Where each schedule of a run stands. The main one goes by the empty name.
class Scheduler {
 public:
  /// Throws `UsageError` for a schedule that makes no sense.
  explicit Scheduler(const TrainerOptions& options);

  /// With the factors for the next update, which is in `epoch`. All are times `scaling`.
  [[nodiscard]] UpdateOptions factors(std::int64_t epoch, double scaling) const;

  /// After an update, with those of its steps that were applied, and what it counts as.
  void note_update(const std::vector<const Step*>& applied, double updates, double batches);
  /// Lower scores are better.
  void note_validation(double score);
  void step_by_hand(const std::string& group);

  void save(Checkpoint& checkpoint) const;
  void load(const Checkpoint& checkpoint);

 private:
  struct State {
    static void fields(auto& self, auto visit) {
      visit("updates", self.updates);
      visit("batches", self.batches);
      visit("steps_by_hand", self.steps_by_hand);
      visit("plateau_factor", self.plateau_factor);
      visit("plateau_score", self.plateau_score);
      visit("plateau_length", self.plateau_length);
      visit("cooldown", self.cooldown);
    }

    [[nodiscard]] std::int64_t step(Per unit, std::int64_t epoch) const;
    void note_validation(const Plateau& plateau, double score);

    double updates = 0;  ///< These two are whole numbers unless the batch size is scaled.
    double batches = 0;
    std::int64_t steps_by_hand = 0;
    double plateau_factor = 1;
    double plateau_score = std::numeric_limits<double>::infinity();
    std::int64_t plateau_length = 0;
    std::int64_t cooldown = 0;
  };

  struct Entry {
    Schedule schedule;
    State state;
  };

  std::map<std::string, Entry> entries_;
};

}  // namespace lockstep

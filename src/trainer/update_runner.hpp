#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "lockstep/trainer.hpp"
#include "src/reporting/reporter.hpp"
#include "src/trainer/trainer_state.hpp"

namespace lockstep {

/// Takes each update's batches from the data source through the replicas, once for each step. It
/// builds the next update's meanwhile, and deals with a batch that runs out of memory.
class UpdateRunner {
 public:
  /// What the next update depends on.
  struct Begun {
    std::vector<const Step*> applied;
    DataPosition next;
    std::int64_t batches = 0;
  };

  struct Ended {
    std::vector<StepReport> steps;
    DataPosition next;
    std::int64_t batches = 0;
    std::int64_t skipped_batches = 0;
    double seconds = 0;
    bool applied = false;  ///< This and the next two are the last step's.
    double sync_seconds = 0;
    std::optional<GradientNorms> norms;
  };

  /// What the run will ask for.
  struct Plan {
    std::function<int(std::int64_t update)> most_batches;
    /// Whether it ends with this update, after which the data stands at `next`.
    std::function<bool(std::int64_t update, DataPosition next)> ends_with;
  };

  /// The first four must outlive it.
  UpdateRunner(Coordinator& replicas, DataSource& data, const TrainerOptions& options,
               Reporter& report, Plan plan);

  /// Runs the data source's largest batch on every replica, and drops the gradient.
  void try_largest_batch();

  /// Makes `update`, on the batches from `from` on and with the schedules' `factors`. Under
  /// `Asynchronous` it only sends it, and takes it as applied. This and the next throw `Error` if a
  /// gradient is not finite.
  Begun begin(std::int64_t update, DataPosition from, const UpdateOptions& factors);

  /// The oldest update that has not been taken yet, if it has ended or `wait` is set.
  std::optional<Ended> take_ended(bool wait);

  [[nodiscard]] std::optional<std::int64_t> oldest_underway() const {
    return underway_.empty() ? std::nullopt : std::optional(underway_.front().load.update);
  }

  /// After the replicas have been lost.
  void forget_updates() { underway_.clear(); }

 private:
  using Clock = std::chrono::steady_clock;

  /// One update's batches, and where the data stands before and after them.
  struct Load {
    std::int64_t update = 0;
    DataPosition from;
    DataPosition next;
    std::vector<Batch> batches;
    std::int64_t skipped = 0;
    std::optional<PreparedBatches> prepared;  ///< None once a step has used them.
  };

  struct SentStep {
    const Step* step = nullptr;
    UpdateOptions options;
    Future<BatchResult> forward;
    Future<UpdateResult> update;
  };

  struct Update {
    Load load;
    Ended ended;  ///< As far as it is known.
    std::optional<SentStep> unanswered;
  };

  Load load_from(std::int64_t update, DataPosition from);
  SentStep send(Load& load, const Step& step, UpdateOptions options);
  UpdateOutcome receive(Update& update, SentStep sent);
  BatchResult forward_with_retries(Load& load, SentStep& sent);

  Coordinator& replicas_;
  DataSource& data_;
  const TrainerOptions& options_;
  Reporter& report_;
  Plan plan_;
  std::optional<Load> prefetched_;
  std::deque<Update> underway_;
  Clock::time_point counted_until_;  ///< What came before is in no later update's seconds.
};

}  // namespace lockstep

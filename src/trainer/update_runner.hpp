#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <vector>

#include "src/trainer/run.hpp"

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
    [[nodiscard]] Timing timing(std::int64_t replicas) const;

    std::vector<StepReport> steps;
    DataPosition next;
    std::int64_t batches = 0;
    std::int64_t skipped_batches = 0;
    double seconds = 0;
    bool applied = false;  ///< This and the next two are the last step's.
    double sync_seconds = 0;
    std::optional<GradientNorms> norms;
  };

  explicit UpdateRunner(Run& run) : run_(run), replicas_(run.replicas) {}

  /// How many batches `update` takes, if the data is at `from`.
  [[nodiscard]] std::int64_t batch_count(std::int64_t update, DataPosition from) const;

  /// Runs the data source's largest batch on every replica, and drops the gradient.
  void try_largest_batch();

  /// Makes `update`, on the batches from `from` on and with the schedules' `factors`. Where
  /// updates overlap it only sends it, and takes it as applied. This and the next throw `Error` if
  /// a gradient is not finite.
  Begun begin(std::int64_t update, DataPosition from, const UpdateOptions& factors);

  /// The oldest update that has not been taken yet, if it has ended or `wait` is set.
  std::optional<Ended> take_ended(bool wait);

  [[nodiscard]] std::optional<std::int64_t> oldest_in_flight() const {
    return in_flight_.empty() ? std::nullopt : std::optional(in_flight_.front().data.update);
  }

  /// After the replicas have been lost.
  void forget_updates() { in_flight_.clear(); }

 private:
  using Clock = std::chrono::steady_clock;

  /// One update's batches, and where the data stands before and after them.
  struct UpdateData {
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
    UpdateData data;
    Ended ended;  ///< As far as it is known.
    std::optional<SentStep> unanswered;
  };

  UpdateData fetch(std::int64_t update, DataPosition from);
  SentStep send(UpdateData& data, const Step& step, UpdateOptions options);
  UpdateOutcome receive(Update& update, SentStep sent);
  BatchResult forward_with_retries(UpdateData& data, SentStep& sent);

  Run& run_;
  Coordinator& replicas_;
  std::optional<UpdateData> prefetched_;
  std::deque<Update> in_flight_;
  Clock::time_point counted_until_;  ///< What came before is in no later update's seconds.
};

}  // namespace lockstep

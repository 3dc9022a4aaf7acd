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
  struct SentStep {
    const Step* step = nullptr;
    UpdateOptions options;
    Future<BatchResult> forward;
    Future<UpdateResult> update;
  };

  /// One update, which is filled in from top to bottom as it goes on.
  struct Update {
    std::int64_t number = 0;
    DataPosition from;
    DataPosition next;
    std::vector<Batch> batches;
    std::optional<PreparedBatches> prepared;  ///< None once a step has used them.

    std::vector<const Step*> applied_steps;
    std::optional<SentStep> unanswered;  ///< Only where updates overlap.

    std::int64_t skipped_batches = 0;  ///< These have left `batches`.
    std::vector<StepReport> reports;
    UpdateResult result;  ///< Of the last step.
    double seconds = 0;
  };

  explicit UpdateRunner(Run& run) : run_(run), replicas_(run.replicas) {}

  /// How many batches `update` takes, if the data is at `from`.
  [[nodiscard]] std::int64_t batch_count(std::int64_t update, DataPosition from) const;

  /// Runs the data source's largest batch on every replica, and drops the gradient.
  void try_largest_batch();

  /// Makes update `number`, on the batches from `from` on and with the schedules' `factors`. Where
  /// updates overlap it only sends it, and takes it as applied. This and the next throw `Error` if
  /// a gradient is not finite.
  const Update& begin(std::int64_t number, DataPosition from, const UpdateOptions& factors);

  /// The oldest update that has not been taken yet, if it has ended or `wait` is set.
  std::optional<Update> take_ended(bool wait);

  [[nodiscard]] std::optional<std::int64_t> oldest_in_flight() const {
    return in_flight_.empty() ? std::nullopt : std::optional(in_flight_.front().number);
  }

  /// After the replicas have been lost.
  void forget_updates() { in_flight_.clear(); }

 private:
  using Clock = std::chrono::steady_clock;

  Update fetch(std::int64_t number, DataPosition from);
  SentStep send(Update& update, const Step& step, UpdateOptions options);
  void prefetch_after(const Update& update);
  void receive(Update& update, SentStep sent);
  void require_samples(const Update& update, const BatchResult& batches) const;
  BatchResult forward_with_retries(Update& update, SentStep& sent);

  Run& run_;
  Coordinator& replicas_;
  std::optional<Update> prefetched_;
  std::deque<Update> in_flight_;
  Clock::time_point counted_until_;  ///< What came before is in no later update's seconds.
};

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "lockstep/model.hpp"
#include "replica/gradient/gradient_statistics.hpp"
#include "replica/gradient/summation.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// The sum of an update's batches so far.
struct PendingGradient : GradientStatistics {
  std::size_t batches = 0;
  const float* values = nullptr;  ///< This rank's shards; see `Workspace::total_offset`.
  /// If it is timed: from this rank's last gradient to the end of the exchange, over all steps.
  double sync_seconds = 0;
};

/// Runs this rank's batches, and has their gradients added up bucket by bucket while the last
/// backward pass still runs.
class GradientReducer final : private Gradients {
 public:
  /// Runs the model on the batch with this place among the `count`, and returns its sample size.
  using RunModel = std::function<std::int64_t(std::size_t place, Gradients&)>;

  /// To time the exchange takes one more wait for the device in each step.
  GradientReducer(const Workspace& workspace, std::unique_ptr<Summation> summation, bool timed);

  /// As that of `Summation`.
  void reserve(std::size_t batches) { summation_->reserve(batches); }

  /// Adds `count` more batches, of which this rank runs its share, and waits for the device. If
  /// `run_model` throws, this rank still plays its part in the exchange, and then returns the
  /// exception.
  [[nodiscard]] std::exception_ptr accumulate(std::size_t count, double loss_scale,
                                              const RunModel& run_model);

  [[nodiscard]] const PendingGradient& pending() const { return pending_; }
  [[nodiscard]] PendingGradient& pending() { return pending_; }

  /// Drops the pending gradient.
  void clear();

 private:
  /// The progress of one call of `accumulate`.
  struct Accumulation {
    double loss_scale = 1;
    float* gradient = nullptr;  ///< The current batch's.
    bool last_batch = false;
    std::vector<bool> announced;
    std::vector<bool> unused;
    std::size_t offered = 0;    ///< In buckets.
    std::size_t exchanged = 0;  ///< In buckets.
    std::exception_ptr exchange_error;
  };

  [[nodiscard]] double loss_scale() const override { return step_.loss_scale; }
  float* of(std::size_t parameter) override;
  void announce(std::size_t parameter) override;
  void mark_unused(std::size_t parameter) override;

  std::exception_ptr run_batch(std::size_t index, const std::function<std::int64_t()>& run_model);
  [[nodiscard]] bool next_bucket_is_announced() const;
  void offer_next_bucket();
  void reduce_next_bucket();

  const Workspace& workspace_;
  StatisticsGatherer statistics_;
  std::unique_ptr<Summation> summation_;
  bool timed_;
  Accumulation step_;
  PendingGradient pending_;
};

}  // namespace lockstep::replica

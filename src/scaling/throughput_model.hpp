#pragma once

#include <span>

namespace lockstep {

/// What the time of an update depends on.
struct Workload {
  int replicas = 1;
  int batches = 1;
  double batch_samples = 1;  ///< Their mean.

  /// Of the replicas that have the most.
  [[nodiscard]] int batches_in_a_row() const { return (batches + replicas - 1) / replicas; }
};

struct Timing {
  Workload workload;
  double seconds = 0;
  double sync_seconds = 0;  ///< The rest is taken to be compute.
};

/// Pollux's model of an update's time (Qiao et al. 2021).
struct ThroughputModel {
  /// By least squares on the logarithms of the compute times and the whole times. There must be a
  /// timing. What they leave open, such as the cost of replicas that none had, stays at a hopeful
  /// guess.
  static ThroughputModel fit(std::span<const Timing> timings);

  [[nodiscard]] double batch_seconds(const Workload& workload) const;
  [[nodiscard]] double update_seconds(const Workload& workload) const;

  double batch_base = 0;
  double per_sample = 0;
  double sync_base = 0;    ///< On two replicas. One has nothing to exchange.
  double per_replica = 0;  ///< For each further one.
  /// From 1, where the exchange follows the last batch, to 10, where it runs beside it.
  double overlap = 1;
};

}  // namespace lockstep

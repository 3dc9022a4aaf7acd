#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// What all ranks know alike about the sum of an update's batches so far.
struct GradientStatistics {
  std::int64_t sample_size = 0;
  bool failed = false;                ///< Whether the model threw on a batch, on any rank.
  std::vector<bool> used;             ///< For each parameter, whether any batch used it.
  std::vector<double> squared_norms;  ///< For each parameter.

  [[nodiscard]] bool finite() const;
};

/// Collects this rank's part of the statistics, and gathers the others'.
class StatisticsGatherer {
 public:
  explicit StatisticsGatherer(const Workspace& workspace);

  void count_batch(std::int64_t sample_size, const std::vector<bool>& unused);
  void count_failure();
  void clear();

  /// Where the norms of this rank's shard of `bucket` go, on the device.
  [[nodiscard]] double* block_norms(const Bucket& bucket) const;

  /// A collective, in which the host waits for the device. With the default options that is the
  /// only wait of an update; docs/gpu.md lists the others.
  [[nodiscard]] GradientStatistics gather();

 private:
  /// What a rank tells the others about its batches: these two, then each parameter's use.
  enum TallyField : std::uint8_t { tally_samples, tally_failed, tally_uses };

  /// A replicated array, and its copy in pinned host memory.
  template <class T>
  struct Mirrored {
    Mirrored(const Workspace& workspace, std::size_t count)
        : device(as<T>(workspace.communicator.allocate_replicated(count * sizeof(T)))),
          pinned(workspace.device.allocate_pinned(count * sizeof(T))),
          host(as<T>(pinned.get()), count) {}

    T* device;
    DeviceMemory pinned;
    std::span<T> host;
  };

  [[nodiscard]] GradientStatistics add_up() const;

  const Workspace& workspace_;
  std::size_t fields_;  ///< In one rank's tally.
  Mirrored<double> block_norms_;
  Mirrored<std::int64_t> tallies_;
  std::span<std::int64_t> tally_;  ///< This rank's, on the host.
  std::vector<Contribution> contributions_;
};

}  // namespace lockstep::replica

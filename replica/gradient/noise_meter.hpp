#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "replica/gradient/norm_shares.hpp"
#include "replica/state/snapshot_view.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// Takes the preconditioned norms that the gradient's noise is estimated from.
///
/// Each batch's gradient is a term of exactly one sum in the fixed tree: its own rank's, or each
/// owner's. The meter has that sum note the norm of each block on the way. Who notes a block
/// depends on the number of replicas, but the block's norm does not, and neither does their
/// `ExactSum`.
class NoiseMeter {
 public:
  explicit NoiseMeter(const Workspace& workspace);

  /// For a step in which the rank runs `own` batches, and reads its shards of `pieces` sums.
  void make_room(std::size_t own, std::size_t pieces);
  void begin_step();

  /// For a sum whose elements begin at `first`. The second is for one that gives the total.
  void probe_batch(TreeSum& sum, std::size_t first, Term& term, std::size_t batch);
  void probe_total(TreeSum& sum, std::size_t first);

  void count_batch(std::size_t batch, std::int64_t sample_size);

  /// After the step's exchange. It waits for the device.
  void end_step(double loss_scale);

  /// This rank's part of the update's norms. An update of one batch is paired with the one before,
  /// if that was of one batch too. `total` has this rank's shards of the sum.
  [[nodiscard]] NormShares finish(const float* total, std::size_t batches, std::int64_t sample_size,
                                  double loss_scale);

  void clear() { shares_ = {}; }

  /// Replicated: what each element is multiplied by. Write this rank's shards, and then publish.
  [[nodiscard]] float* scales() const { return scales_; }
  void publish_scales() { workspace_.communicator.all_gather(workspace_.shards_of(scales_)); }

  void save(const SnapshotView& snapshot) const;
  void load(const SnapshotView& snapshot);
  void forget_previous();

 private:
  /// A stretch of `norms_`.
  struct Note {
    std::optional<std::size_t> batch;  ///< None for the total.
    Range blocks;
  };

  int reserve(TreeSum& sum, std::size_t first, std::optional<std::size_t> batch);
  NormShares::Batch& share_of(std::size_t batch);

  const Workspace& workspace_;
  float* scales_;
  std::size_t capacity_ = 0;
  /// The last of each is in use. To free the others would wait for the collectives in flight.
  std::vector<DeviceArray<double>> norms_;
  std::vector<DeviceMemory> pinned_norms_;
  std::vector<Note> notes_;
  NormShares shares_;

  DeviceArray<float> previous_;  ///< Packed, and without the loss scale.
  DeviceArray<float> current_;
  std::int64_t previous_samples_ = 0;  ///< 0 unless the last update was of one batch.
};

}  // namespace lockstep::replica

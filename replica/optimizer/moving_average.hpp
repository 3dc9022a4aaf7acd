#pragma once

#include "replica/optimizer/owned_blocks.hpp"
#include "replica/state/snapshot_view.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// The exponential moving average of this rank's shards of the weights.
class MovingAverage {
 public:
  MovingAverage(const Workspace& workspace, double decay)
      : workspace_(workspace),
        step_{static_cast<float>(1 - decay)},
        average_(workspace.allocate_packed()),
        spare_(workspace.allocate_packed()) {}

  /// After a step of this part of the blocks.
  void follow(float* weights, const OwnedBlocks& blocks, Range part) {
    blocks.step(step_, part, {.weights = weights, .first_moment = average_.get()});
  }

  /// For an optimizer that keeps the average itself.
  [[nodiscard]] float* packed() const { return average_.get(); }

  /// Exchanges the average with this rank's shards of the weights.
  void swap_with(float* weights) {
    workspace_.pack(spare_.get(), weights);
    workspace_.unpack(weights, average_.get());
    std::swap(average_, spare_);
  }

  void save(const SnapshotView& snapshot) const {
    workspace_.unpack(snapshot.average(), average_.get());
  }

  /// From an array with the weights' layout.
  void load(const float* flat) { workspace_.pack(average_.get(), flat); }

 private:
  const Workspace& workspace_;
  AverageStep step_;
  DeviceArray<float> average_;  ///< Packed.
  /// For swapping. By the first swap, the model's framework may hold all that a GPU has left.
  DeviceArray<float> spare_;
};

}  // namespace lockstep::replica

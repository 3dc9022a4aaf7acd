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
    blocks.step(step_, part, {.weights = weights, .first_moment = values()});
  }

  /// Exchanges the average with this rank's shards of the weights.
  void swap_with(float* weights) {
    workspace_.pack(as<float>(spare_.get()), weights);
    workspace_.unpack(weights, values());
    std::swap(average_, spare_);
  }

  void save(const SnapshotView& snapshot) const { workspace_.unpack(snapshot.average(), values()); }

  /// From an array with the weights' layout.
  void load(const float* flat) { workspace_.pack(values(), flat); }

 private:
  [[nodiscard]] float* values() const { return as<float>(average_.get()); }

  const Workspace& workspace_;
  AverageStep step_;
  DeviceMemory average_;  ///< Packed.
  /// For swapping. By the first swap, the model's framework may hold all that a GPU has left.
  DeviceMemory spare_;
};

}  // namespace lockstep::replica

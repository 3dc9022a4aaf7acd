#pragma once

#include <array>

#include "replica/state/model_state.hpp"

namespace lockstep::replica {

/// Keeps the model's buffers the same on replicas that each have a `ModelState` of their own.
class CommonBuffers {
 public:
  explicit CommonBuffers(const Workspace& world)
      : world_(world), copy_(world.communicator.allocate_replicated(world.layout.buffer_bytes)) {}

  /// Gives all ranks those of rank 0, which has had the update's first batch. Some other collective
  /// must come between two calls, in place of a fence.
  void share(const ModelState& state) const {
    const std::size_t bytes = world_.layout.buffer_bytes;
    if (bytes == 0) return;
    if (world_.communicator.rank() == 0) world_.device.copy(copy_, state.buffers(), bytes);
    world_.communicator.all_gather(std::array{Contribution{0, copy_, bytes}});
    world_.device.copy(state.buffers(), copy_, bytes);
  }

 private:
  const Workspace& world_;
  std::byte* copy_;  ///< Replicated.
};

}  // namespace lockstep::replica

#pragma once

#include <cstddef>
#include <memory>

#include "lockstep/numerics.hpp"
#include "replica/gradient/noise_meter.hpp"
#include "replica/gradient/send_buffer.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// A way to add up the gradients of an update's batches: first each rank's own, and then across the
/// ranks, a bucket at a time.
class Summation {
 public:
  virtual ~Summation() = default;

  /// Allocates what a first step of up to so many batches needs, which `begin_step` otherwise does.
  virtual void reserve(std::size_t /*batches*/) {}

  /// Starts a step that adds `batches`, not empty, to the sum of all batches before them.
  virtual void begin_step(Range batches) = 0;

  /// The flat array that the gradient of this rank's next batch is added to.
  [[nodiscard]] virtual float* begin_batch(std::size_t index) = 0;

  /// Says that this gradient is final, and not this rank's last in the step.
  virtual void settle() {}

  /// Says that a bucket of the last one is final, or that there is none, and offers it.
  virtual void offer(const Bucket& bucket) = 0;

  /// Exchanges a bucket that was offered. Leaves this rank's shard of the sum in
  /// `total`, and the squared norms of that shard's blocks in `block_norms`.
  virtual void reduce(const Bucket& bucket, double* block_norms) = 0;

  /// This rank's shards of the sum so far; see `Workspace::total_offset`.
  [[nodiscard]] virtual const float* total() const = 0;
};

/// In the fixed tree of reduction_plan.hpp. Only here does each batch have a gradient of its own,
/// for a meter to see.
std::unique_ptr<Summation> ordered_summation(const Workspace& workspace,
                                             NoiseMeter* meter = nullptr);

/// In place, and then in the communicator's own order.
std::unique_ptr<Summation> fast_summation(const Workspace& workspace);

/// In place, and then in rank order from half precision.
std::unique_ptr<Summation> compressed_summation(const Workspace& workspace, Codec codec);

inline std::unique_ptr<Summation> make_summation(Reduction reduction, const Workspace& workspace) {
  return reduction == Reduction::fast ? fast_summation(workspace) : ordered_summation(workspace);
}

}  // namespace lockstep::replica

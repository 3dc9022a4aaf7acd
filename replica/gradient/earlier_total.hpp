#pragma once

#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// The sum of an update's earlier steps, kept while a further step writes over the total. Most
/// updates have one step, so its memory is allocated only when it is needed or reserved.
class EarlierTotal {
 public:
  explicit EarlierTotal(const Workspace& workspace) : workspace_(workspace) {}

  /// Allocates now what a second step needs.
  void reserve() {
    if (!packed_) packed_ = workspace_.allocate_packed();
  }

  /// Keeps this rank's shards of `total`, unless `batches` are the update's first.
  void begin_step(Range batches, const float* total) {
    continues_ = batches.begin > 0;
    if (!continues_) return;
    reserve();
    workspace_.pack(packed_.get(), total);
  }

  /// This rank's shard of the bucket, or null in an update's first step.
  [[nodiscard]] const float* of(const Bucket& bucket) const {
    return continues_ ? packed_.get() + bucket.packed_offset : nullptr;
  }

 private:
  const Workspace& workspace_;
  DeviceArray<float> packed_{nullptr, nullptr};
  bool continues_ = false;
};

}  // namespace lockstep::replica

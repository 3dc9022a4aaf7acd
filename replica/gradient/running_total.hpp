#pragma once

#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// Where a summation with one gradient array keeps the sum of an update's steps. A sum that lies in
/// that array is copied out before a further step writes over it. Most updates have one step, so
/// the memory for that copy is allocated only when it is needed or reserved.
class RunningTotal {
 public:
  RunningTotal(const Workspace& workspace, float* gradient)
      : workspace_(workspace), gradient_(gradient) {
    if (!workspace.sums_in_place()) reserve();
  }

  void reserve() {
    if (!packed_) packed_ = workspace_.allocate_packed();
  }

  /// Call it before the step first writes to the gradient.
  void begin_step(Range batches) {
    continues_ = batches.begin > 0;
    if (!continues_ || !workspace_.sums_in_place()) return;
    reserve();
    workspace_.pack(packed_.get(), gradient_);
  }

  [[nodiscard]] float* array() const {
    return workspace_.sums_in_place() ? gradient_ : packed_.get();
  }

  /// Where this step's sum of the bucket goes.
  [[nodiscard]] float* shard(const Bucket& bucket) const {
    return array() + workspace_.total_offset(bucket);
  }

  /// The sum of the earlier steps, which may lie there too. It is null in an update's first step.
  [[nodiscard]] const float* earlier(const Bucket& bucket) const {
    return continues_ ? packed_.get() + bucket.packed_offset : nullptr;
  }

 private:
  const Workspace& workspace_;
  float* gradient_;
  DeviceArray<float> packed_{nullptr, nullptr};
  bool continues_ = false;
};

}  // namespace lockstep::replica

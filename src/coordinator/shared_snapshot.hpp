#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "futures/shared_segment.hpp"
#include "lockstep/tensor.hpp"
#include "replica/calls/protocol.hpp"

namespace lockstep {

/// The coordinator's view of the segment through which all state travels, as named tensors.
/// Whatever writes throws `UsageError` unless the tensors are exactly those that the replicas have.
class SnapshotSegment {
 public:
  [[nodiscard]] const futures::SharedSegment& segment() const { return segment_; }

  /// Takes the layout that the replicas have chosen, and gives all of them rank 0's initial
  /// weights.
  void start(rpc::SnapshotIndex index);

  /// Before the next three, which use up what it reads.
  [[nodiscard]] std::vector<TensorMap> read_replicas();

  /// These are the mean, if each replica has a copy. They hand the segment's memory back as they
  /// go, so that the state is not held twice.
  [[nodiscard]] TensorMap take_model() { return take_mean(index_.model); }
  [[nodiscard]] TensorMap take_optimizer() { return take_mean(index_.optimizer); }
  [[nodiscard]] TensorMap take_noise() { return take_mean(index_.noise); }

  /// These three give all replicas the same.
  void write_model(const TensorMap& tensors) { write_all(index_.model, tensors, "model"); }
  void write_optimizer(const TensorMap& tensors) {
    write_all(index_.optimizer, tensors, "optimizer");
  }

  void write_noise(const TensorMap& tensors) { write_all(index_.noise, tensors, "noise meter"); }

  /// After those, with a `Checkpoint::replicas` that is not empty. If it is of another number
  /// of replicas, only the mean of the strategy's arrays is taken.
  void write_replicas(const std::vector<TensorMap>& replicas);

  /// Hands the memory back until the next use.
  void release() { segment_.clear(); }

 private:
  using Part = std::span<const rpc::Placement>;

  [[nodiscard]] futures::Mapping map(int copy) {
    return segment_.map(copy * index_.bytes, index_.bytes);
  }
  [[nodiscard]] TensorMap take_mean(Part part);
  void write_all(Part part, const TensorMap& tensors, std::string_view what);

  futures::SharedSegment segment_{"lockstep-snapshot"};
  rpc::SnapshotIndex index_;
};

}  // namespace lockstep

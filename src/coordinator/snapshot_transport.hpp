#pragma once

#include <memory>

#include "futures/shared_segment.hpp"
#include "lockstep/checkpoint.hpp"
#include "replica/calls/protocol.hpp"

namespace lockstep {

/// Carries state between the coordinator, which has it as named tensors, and the snapshot that the
/// replicas save to and load from.
class SnapshotTransport {
 public:
  /// The parts of a `Checkpoint` to send. Those that are null are left out.
  struct State {
    const TensorMap* model = nullptr;
    const TensorMap* optimizer = nullptr;
    /// If they are of another number of replicas, only the mean of the strategy's arrays is taken.
    const std::vector<TensorMap>* replicas = nullptr;
    const TensorMap* noise = nullptr;
  };

  virtual ~SnapshotTransport() = default;

  /// Takes the layout that the replicas have chosen, and gives all of them rank 0's initial
  /// weights.
  virtual void start(replica::SnapshotIndex index) = 0;

  /// After `rpc::SaveCheckpoint`. Where each replica has a copy, the tensors are their mean.
  [[nodiscard]] virtual Checkpoint receive(replica::StateParts parts) = 0;

  /// Before `rpc::LoadCheckpoint`. Throws `UsageError` unless the tensors are exactly those that
  /// the replicas have.
  virtual void send(const State& state) = 0;

  /// Hands the memory back until the next use.
  virtual void release() = 0;

  /// The bytes that a rank would save to and load from, if it were on this machine.
  [[nodiscard]] virtual futures::Mapping copy_of(int rank) = 0;
};

/// For replicas that map `segment` themselves. It must outlive the transport.
std::unique_ptr<SnapshotTransport> shared_snapshot(futures::SharedSegment& segment);

}  // namespace lockstep

#pragma once

#include "futures/process_pool.hpp"
#include "src/coordinator/cluster/roster.hpp"
#include "src/coordinator/snapshot_transport.hpp"

namespace lockstep {

/// Carries the shares of the other machines' replicas between their snapshot segments and this
/// machine's, so that all else can treat them as replicas of this one. Each byte travels once. On
/// one machine it does nothing.
struct RemoteShares {
  /// After `rpc::SaveCheckpoint`.
  void fetch(replica::StateParts parts) const;
  /// Before `rpc::LoadCheckpoint`.
  void deliver(replica::StateParts parts) const;
  /// After either.
  void release() const;

  futures::ProcessPool& pool;
  const Roster& roster;
  SnapshotTransport& snapshot;
};

}  // namespace lockstep

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "futures/process_pool.hpp"
#include "lockstep/coordinator.hpp"
#include "src/coordinator/devices.hpp"
#include "src/coordinator/snapshot_transport.hpp"

namespace lockstep {

/// Takes replicas from nothing to where each has its device and can connect to the others. It
/// is the one place in the coordinator that puts them all on this machine.
class Launcher {
 public:
  struct Launched {
    std::unique_ptr<futures::ProcessPool> pool;
    std::string hardware;     ///< Each kind that is among the devices.
    std::string environment;  ///< The variables that they inherited and that can change the bits.
  };

  /// Throws `UsageError` for options of the machine that are wrong, or that it cannot meet.
  explicit Launcher(CoordinatorOptions options);

  [[nodiscard]] const Devices& devices() const { return devices_; }
  [[nodiscard]] SnapshotTransport& snapshot() { return *snapshot_; }

  [[nodiscard]] Launched launch() const;

  /// The same after a loss: without the GPUs that are gone, or that cannot be opened any more.
  [[nodiscard]] Launched relaunch();

  /// For the next launch. Throws `UsageError` if there are too few GPUs.
  void resize(int replicas) { devices_.resize(replicas); }

  /// Ends the longer time limit that replicas get for starting up.
  void begin_work(futures::ProcessPool& pool) const;

  /// Good for one use.
  [[nodiscard]] rpc::Rendezvous make_rendezvous(futures::ProcessPool& pool) const;

  [[nodiscard]] std::vector<ReplicaInfo> describe(const futures::ProcessPool& pool) const;

 private:
  CoordinatorOptions options_;
  Devices devices_;
  futures::SharedSegment snapshot_segment_{"lockstep-snapshot"};
  std::unique_ptr<SnapshotTransport> snapshot_ = shared_snapshot(snapshot_segment_);
};

}  // namespace lockstep

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "futures/process_pool.hpp"
#include "lockstep/coordinator.hpp"
#include "replica/calls/protocol.hpp"
#include "src/coordinator/devices.hpp"

namespace lockstep {

/// Takes replicas from nothing to where each has its device and knows how to meet the others.
class Launcher {
 public:
  struct Launched {
    std::unique_ptr<futures::ProcessPool> pool;
    std::string hardware;  ///< Each kind that is among the devices.
  };

  /// Throws `UsageError` for options of the machine that are wrong, or that it cannot meet.
  explicit Launcher(CoordinatorOptions options);

  [[nodiscard]] const Devices& devices() const { return devices_; }

  /// The replicas get `snapshot`, unless it is null.
  [[nodiscard]] Launched launch(const futures::SharedSegment* snapshot) const;

  /// The same after a loss: without the GPUs that are gone, or that cannot be opened any more.
  [[nodiscard]] Launched relaunch(const futures::SharedSegment* snapshot);

  /// For the next launch. Throws `UsageError` if there are too few GPUs.
  void resize(int replicas) { devices_.resize(replicas); }

  /// Ends the longer time limit that replicas get for starting up.
  void begin_work(futures::ProcessPool& pool) const;

  /// Good for one meeting.
  [[nodiscard]] rpc::Rendezvous make_rendezvous(futures::ProcessPool& pool) const;

  [[nodiscard]] std::vector<ReplicaInfo> describe(const futures::ProcessPool& pool) const;

 private:
  CoordinatorOptions options_;
  Devices devices_;
};

}  // namespace lockstep

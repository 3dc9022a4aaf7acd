#pragma once

#include <memory>
#include <string>
#include <vector>

#include "futures/process_pool.hpp"
#include "lockstep/coordinator.hpp"
#include "src/coordinator/cluster/roster.hpp"
#include "src/coordinator/devices.hpp"
#include "src/coordinator/snapshot_transport.hpp"

namespace lockstep {

/// Takes replicas from nothing to where each has its device and can connect to the others. It
/// is the one place in the coordinator that decides which machine they run on.
class Launcher {
 public:
  struct Launched {
    [[nodiscard]] std::vector<ReplicaInfo> describe() const;

    Roster roster;  ///< Each machine's platform has its "hardware" by now.
    std::unique_ptr<futures::ProcessPool> pool;
  };

  /// Throws `UsageError` for options of the machine that are wrong, or that it cannot meet.
  explicit Launcher(CoordinatorOptions options, std::filesystem::path attachment = {});

  [[nodiscard]] bool uses_gpus() const { return devices_.gpu(0).has_value(); }
  [[nodiscard]] SnapshotTransport& snapshot() { return *snapshot_; }

  /// It, and `make_rendezvous`, may throw `MachineRefused`.
  [[nodiscard]] Launched launch();

  /// The same after a loss: without the GPUs that are gone, or that cannot be opened any more.
  [[nodiscard]] Launched relaunch();

  /// For the next launch. Throws `UsageError` if there are too few GPUs.
  void resize(int replicas) { devices_.resize(replicas); }

  /// Whether the next launch would have more replicas than the last, thanks to a new machine.
  [[nodiscard]] bool can_grow();

  /// Good for one use.
  [[nodiscard]] rpc::Rendezvous make_rendezvous(const Launched& launched) const;

  /// One of these two ends a launch. The first ends the longer time limit that replicas get for
  /// starting up. The second refuses a machine if the launches with it keep failing.
  void begin_work(futures::ProcessPool& pool);
  void note_failed_start(const ReplicaLost& loss);

 private:
  using Machines = std::vector<std::shared_ptr<futures::RemoteMachine>>;

  [[nodiscard]] Roster plan_for(const Machines& others) const;
  [[nodiscard]] Roster call_roll();
  void introduce_replicas(const Launched& launched) const;

  CoordinatorOptions options_;
  std::filesystem::path attachment_;
  std::int64_t number_;  ///< No other launcher of this process has the same.
  Devices devices_;
  futures::SharedSegment snapshot_segment_{"lockstep-snapshot"};
  std::unique_ptr<SnapshotTransport> snapshot_ = shared_snapshot(snapshot_segment_);
  Roster roster_;  ///< Of the last launch.
  std::int64_t known_arrivals_ = 0;
  int failed_starts_ = 0;  ///< In a row.
};

}  // namespace lockstep

#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "lockstep/coordinator.hpp"

/// Training on several machines. One has the `Coordinator`, with a `Cluster` in its options, and
/// each of the others calls `join_cluster`. docs/clusters.md shows both.
namespace lockstep {

/// Which of the tasks of `srun` or of Open MPI's `mpirun` this process is. Without a launcher it is
/// task 0 of 1.
struct LaunchedTask {
  int index = 0;
  int count = 1;
  bool has_launcher = false;
};

LaunchedTask launched_task();

struct ClusterOptions {
  /// "HOST:PORT", where the coordinator listens. If empty, it takes any port on all its IPv4
  /// addresses, and writes its name and that port to `directory`.
  std::string address{};
  /// Holds at least 16 bytes, the same on all machines. Spaces around them do not count. If empty,
  /// the coordinator makes a secret in `directory`.
  std::filesystem::path secret_file{};
  /// One that all the machines see. It is needed unless both of the above are given.
  std::filesystem::path directory{};

  /// The machines to start on, the coordinator's included, or 0 for one a launched task. More may
  /// join later.
  int nodes = 0;
  /// If fewer have come after `join_timeout`, so many will do, and the run does not go on with
  /// fewer. With 0 it starts only on all, and goes on with any number.
  int min_nodes = 0;
  /// How long the coordinator waits for machines, and a machine for the coordinator.
  std::chrono::milliseconds join_timeout = std::chrono::minutes(5);
  /// A machine that is silent for longer is lost. The coordinator's value holds for all.
  std::chrono::milliseconds heartbeat_timeout = std::chrono::seconds(20);

  /// Unless empty, it gets a line for each wait, and for each machine that comes, goes or is
  /// refused. It runs on any thread, and must neither throw nor wait for the coordinator.
  std::function<void(const std::string& line)> log{};
};

/// Listens for the other machines, and releases them when it is destroyed. If an exception destroys
/// it, they learn that the run has failed. A new `Coordinator` takes the machines over, and an
/// earlier one loses its replicas there.
class Cluster {
 public:
  /// It does not wait for them. Throws `UsageError` for bad options, or if it cannot listen.
  explicit Cluster(ClusterOptions options);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  /// What the other machines are to join.
  [[nodiscard]] std::string address() const;

 private:
  friend class Launcher;

  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Runs replicas on this machine for the cluster's coordinator, and returns when that is done with
/// them. After a lost connection it joins again. Of `machine`, only `devices`, `replicas`,
/// `threads`, `cpu_isa` and the options of the worker program count.
///
/// Throws `UsageError` for bad options, a wrong secret, another build or other arithmetic, and
/// `Error` if the run has failed, or the coordinator has died or cannot be reached.
void join_cluster(const ClusterOptions& cluster, const CoordinatorOptions& machine = {});

}  // namespace lockstep

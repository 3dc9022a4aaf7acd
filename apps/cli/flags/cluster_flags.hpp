#pragma once

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>

#include "apps/cli/flags/flags.hpp"
#include "apps/text/printable.hpp"
#include "lockstep/cluster.hpp"

namespace lockstep::cli {

inline std::chrono::milliseconds in_milliseconds(double seconds) {
  return std::chrono::milliseconds(std::llround(seconds * 1000));
}

/// What the coordinator and the machines that join it both have.
struct MeetingFlags {
  [[nodiscard]] ClusterOptions options(const std::string& address) const {
    return {.address = address,
            .secret_file = *secret_file,
            .join_timeout = in_milliseconds(*join_timeout),
            .log = [](const std::string& line) {
              std::fputs(("cluster: " + text::printable(line) + "\n").c_str(), stderr);
            }};
  }

  Flags& flags;
  FlagRules secret_rules{};
  Flag<std::string> secret_file =
      flags.text("secret-file", "FILE", "", "The secret that all the machines share", secret_rules);
  Flag<double> join_timeout =
      flags.number("join-timeout", 300.0, Bounds::between(0, 100'000'000),
                   "Seconds that the machines and the coordinator wait for each other");
};

/// Those of `lockstep train`.
struct ClusterFlags {
  /// Whether the run is to span machines. Only then does it open a port. A typed `--nodes 1`
  /// overrides a config's `listen`.
  [[nodiscard]] bool wanted() const {
    if (nodes.typed() && *nodes == 1) return listen.typed();
    return listen.given() || (*nodes > 0 ? *nodes : launched_task().count) > 1;
  }

  /// For a batch script that lacks its `srun`.
  void warn_of_idle_nodes() const {
    const char* allotted = std::getenv("SLURM_JOB_NUM_NODES");
    if (allotted == nullptr || allotted == std::string_view("1")) return;
    if (wanted() || *nodes > 0 || launched_task().has_launcher) return;
    fmt::print(stderr, "warning: this run uses only one of the job's nodes; put srun before it\n");
  }

  /// A machine counts as lost no later than a replica does, whose `timeout` is in seconds.
  [[nodiscard]] ClusterOptions options(const std::string& run, double timeout) const {
    ClusterOptions all = meeting.options(*listen);
    all.directory = run;
    all.nodes = *nodes;
    all.min_nodes = *min_nodes;
    all.heartbeat_timeout = in_milliseconds(std::min(*heartbeat_timeout, timeout));
    return all;
  }

  Flags& flags;
  Flag<int> nodes = flags.number("nodes", 0, Bounds::between(0, 4096),
                                 "Machines to start on, or 0 for one a task of srun or mpirun");
  Flag<int> min_nodes = flags.number("min-nodes", 0, Bounds::between(0, 4096),
                                     "The fewest to start on after the wait, and to go on with; 0 "
                                     "to start on all, and go on with any");
  Flag<std::string> listen = flags.text(
      "listen", "HOST:PORT", "", "Where the others join; by default, the run directory tells them");
  MeetingFlags meeting{flags};
  Flag<double> heartbeat_timeout =
      flags.number("heartbeat-timeout", 20.0, Bounds::between(1, 100'000'000),
                   "Seconds after which a silent machine counts as lost");
};

}  // namespace lockstep::cli

#pragma once

#include <fmt/core.h>

#include <string>

#include "lockstep/error.hpp"

namespace lockstep::cli {

/// A path to `lockstep-replica`, which lies beside this program. It leads to the same file for as
/// long as the process lives, so that an upgrade or a rebuild cannot change a run that restarts its
/// replicas. Throws `Error` if there is no such file.
const std::string& replica_program();

/// Calls `start` again, up to `most` times, if it loses a replica before there is any state to
/// recover from.
auto retry_start_up(int most, const auto& start) {
  for (int restarts = 0;; ++restarts) {
    try {
      return start();
    } catch (const ReplicaLost& loss) {
      if (restarts == most) throw;
      fmt::print(stderr, "warning: {}; starting again\n", loss.what());
    }
  }
}

}  // namespace lockstep::cli

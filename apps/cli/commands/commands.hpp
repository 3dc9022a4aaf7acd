#pragma once

#include <fmt/core.h>

#include "apps/cli/flags/flags.hpp"

/// The subcommands. Each takes the arguments from its own name on, and returns the exit code.
namespace lockstep::cli {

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

int train(Arguments arguments);
int join(Arguments arguments);
int translate(Arguments arguments);
int score(Arguments arguments);
int average(Arguments arguments);
int inspect(Arguments arguments);
int verify(Arguments arguments);
int report(Arguments arguments);
int doctor(Arguments arguments);

}  // namespace lockstep::cli

#pragma once

namespace lockstep::cli {

inline constexpr int exit_failed = 1;
inline constexpr int exit_bad_usage = 2;

/// Prints the exception that is being handled as one short line, and returns the exit code for it.
int report_failure();

}  // namespace lockstep::cli

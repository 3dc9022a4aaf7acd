#pragma once

#include <string>

namespace lockstep::cli {

/// A path to `lockstep-replica`, which lies beside this program. It leads to the same file for as
/// long as the process lives, so that an upgrade or a rebuild cannot change a run that restarts its
/// replicas. Throws `Error` if there is no such file.
const std::string& replica_program();

}  // namespace lockstep::cli

#pragma once

#include <vector>

#include "replica/backend/communicator.hpp"
#include "replica/calls/protocol.hpp"

namespace lockstep::replica {

/// Answers `rpc::TryAllReduce`. Throws `Error` if a sum is wrong.
std::vector<double> try_all_reduce(Device& device, Communicator& communicator,
                                   const rpc::TryAllReduce& request);

}  // namespace lockstep::replica

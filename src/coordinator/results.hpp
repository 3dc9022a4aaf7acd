#pragma once

#include <string>
#include <vector>

#include "lockstep/coordinator.hpp"
#include "replica/calls/protocol.hpp"

/// Making one result of the batches'. The order is that of the batches, so the rounding does not
/// depend on the number of replicas.
namespace lockstep {

BatchResult combine_results(const std::vector<BatchResult>& results, const Reducers& reducers);

/// Throws `BatchOutOfMemory` for the first batch that did.
BatchResult combine_results(const std::vector<rpc::ForwardReply>& shares,
                            const std::vector<ReplicaInfo>& replicas, const Reducers& reducers);

/// From all the replicas that have made one update together.
UpdateResult combine_updates(const std::vector<rpc::UpdateReply>& replies);

/// "replica 2 (GPU 2, pid 4121)".
std::string name_of(const ReplicaInfo& replica);

}  // namespace lockstep

#include "futures/wire.hpp"
#include "src/coordinator/cluster/meeting.hpp"
#include "src/coordinator/devices.hpp"

namespace lockstep {

void join_cluster(const ClusterOptions& cluster, const CoordinatorOptions& machine) {
  detail::refuse_in_continuation("join_cluster()");
  const ClusterOptions options = checked(cluster);
  const Devices devices(machine);
  futures::serve_as_agent(
      {.find_hub = [&] { return find_coordinator(options); },
       .patience = options.join_timeout,
       .identity = build_identity(),
       .name = host_name(),
       .make_offer = [&](const std::string& ip) { return futures::encode(devices.offer(ip)); },
       .program = machine.worker_program,
       .arguments = machine.worker_arguments,
       .log = options.log});
}

}  // namespace lockstep

#include <fmt/core.h>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/flags/cluster_flags.hpp"
#include "apps/cli/flags/common_flags.hpp"

namespace lockstep::cli {

int join(Arguments arguments) {
  Flags flags(
      "join",
      "Lend this machine to a run of 'lockstep train --listen HOST:PORT', until that ends.\n"
      "It needs neither the corpus nor the run directory.",
      "HOST:PORT --secret-file FILE [OPTION...]");
  const Words& addresses = flags.operands("the coordinator's HOST:PORT");
  const MeetingFlags meeting{flags, {.required = true}};
  const DeviceFlags devices{flags.section("Machine")};
  if (!flags.parse(arguments)) return 0;
  if (addresses.size() > 1) throw flags.misuse("give one address");
  if (addresses.front().empty()) throw flags.misuse("the address is empty");

  devices.check_cpu_isa();
  CoordinatorOptions machine;
  devices.choose_devices(machine);
  join_cluster(meeting.options(addresses.front()), machine);
  fmt::print(stderr, "the run has ended\n");
  return 0;
}

}  // namespace lockstep::cli

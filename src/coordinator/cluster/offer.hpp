#pragma once

#include <optional>
#include <string>
#include <vector>

#include "futures/remote/agent_calls.hpp"
#include "lockstep/checkpoint.hpp"

namespace lockstep {

/// A place for one replica.
struct Seat {
  std::optional<int> gpu;
  std::string label;
  futures::Environment environment;
};

/// What a machine brings to a run.
struct Offer {
  std::vector<Seat> seats;
  bool all_or_none = false;  ///< Whether its user has asked for so many replicas.
  int threads = 1;
  std::string cpu_isa;
  /// What can change the bits, beside the hardware that its replicas will report.
  Properties platform;
};

/// How many replicas each machine gets. Unless `most` is 0, the machines that leave their number
/// open take turns until there are so many in all. The first always gets one.
std::vector<int> allot(const std::vector<Offer>& offers, int most);

/// What the machines of a cluster must have in common.
futures::agent::Identity build_identity();

/// This machine's.
std::string host_name();

}  // namespace lockstep

#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "futures/remote/address.hpp"
#include "futures/remote/agent_calls.hpp"

namespace lockstep::futures {

struct Invitation {
  Address address;
  std::string secret;
  /// Whether an earlier run may have left it. Whatever answers there is then no reason to give up.
  bool may_be_stale = false;
};

struct AgentOptions {
  /// Asked before each attempt. Unless it throws `UsageError`, a failure is tried again.
  std::function<Invitation()> find_hub;
  std::chrono::milliseconds patience{};  ///< How long it goes on trying.
  agent::Identity identity;
  std::string name;
  /// For `RemoteMachine::Facts`, given this end's IP address.
  std::function<Bytes(const std::string& ip)> make_offer;
  /// These two as for `local_host`.
  std::string program;
  std::vector<std::string> arguments;
  std::function<void(const std::string&)> log;
};

/// Runs workers on this machine for a hub, and returns when that dismisses it. If the connection is
/// lost, it ends them and joins again. Throws `UsageError` if it is refused, and `Error` if the hub
/// reports a failure, is gone or cannot be reached. A `WaitHook` can end it.
void serve_as_agent(const AgentOptions& options);

}  // namespace lockstep::futures

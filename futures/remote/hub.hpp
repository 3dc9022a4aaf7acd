#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "futures/remote/address.hpp"
#include "futures/remote/agent_calls.hpp"
#include "futures/remote/remote_machine.hpp"

namespace lockstep::futures {

struct HubOptions {
  Address address;  ///< Port 0 is any that is free.
  std::string secret;
  agent::Identity identity;
  std::string own_name;  ///< No other machine gets it.
  std::chrono::milliseconds silence_limit{};
  /// Gets a line for each machine that comes, goes or is refused, on any thread.
  std::function<void(const std::string&)> log;
};

/// Listens for agents, and admits those that have the secret and the same identity. The destructor
/// dismisses them. Any thread may use it.
class Hub {
 public:
  /// Throws `UsageError` if it cannot listen there.
  explicit Hub(HubOptions options);
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub();

  [[nodiscard]] std::uint16_t port() const;

  /// Those that are present, in the order of their arrival.
  [[nodiscard]] std::vector<std::shared_ptr<RemoteMachine>> machines() const;
  /// How many have been admitted so far.
  [[nodiscard]] std::int64_t arrivals() const;

  /// Returns whether so many are present by the deadline. A `WaitHook` can end it.
  bool wait_for(std::size_t count, std::chrono::steady_clock::time_point deadline);

  /// The agents will hear of it when they are dismissed.
  void note_failure();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep::futures

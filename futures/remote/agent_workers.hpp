#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>

#include "futures/remote/agent_calls.hpp"

namespace lockstep::futures {

/// Answers a hub's calls on a thread of its own, which the workers that it starts die with. That
/// ends when the control stream closes, which must come before the destructor.
class AgentWorkers {
 public:
  /// Gives a socket to the link.
  using Attach = std::function<void(std::uint32_t stream, FileDescriptor socket)>;

  AgentWorkers(std::string program, std::vector<std::string> arguments, Attach attach);

 private:
  void serve(FileDescriptor control);
  std::int64_t new_pool(const agent::NewPool& request);
  int start(agent::Start request);
  void wait(const agent::Wait& request);
  std::string stop(const agent::Stop& request);
  void attach_file(const agent::Attach& request);

  std::string program_;
  std::vector<std::string> arguments_;
  Attach attach_;
  std::optional<SharedSegment> attachment_;
  std::deque<SharedSegment> segments_;
  std::int64_t generation_ = 0;
  std::shared_ptr<Host> host_;
  std::map<std::uint32_t, std::unique_ptr<Process>> workers_;  ///< By stream.
  std::jthread thread_;
};

}  // namespace lockstep::futures

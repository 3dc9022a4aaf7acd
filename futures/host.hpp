#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "futures/shared_segment.hpp"

namespace lockstep::futures {

/// Changes to the inherited environment. No value means that the variable is removed.
using Environment = std::map<std::string, std::optional<std::string>>;

/// Holds the path of a file that the workers are to read, if there is one.
inline constexpr const char* attachment_variable = "LOCKSTEP_ATTACHMENT";

/// Owns a worker's process, wherever that runs. The destructor ends it.
class Process {
 public:
  virtual ~Process() = default;

  [[nodiscard]] virtual int pid() const = 0;

  /// Gives the process until `deadline` to end by itself.
  virtual void wait_until(std::chrono::steady_clock::time_point deadline) = 0;

  /// Kills the process unless it has ended, and says how it did: "exited with code 3".
  virtual std::string stop() = 0;
};

/// Where the workers of one pool run. The pool reaches them through nothing else.
class Host {
 public:
  struct Started {
    std::unique_ptr<Process> process;
    FileDescriptor socket;  ///< It carries the calls, and closes when the worker dies.
  };

  virtual ~Host() = default;

  /// The worker dies with the thread that calls this.
  [[nodiscard]] virtual Started start(int rank, const Environment& environment) = 0;

  /// Raises the `AbortFlag` of every worker, for good.
  virtual void abort() = 0;
};

/// This machine. It runs `program`, or the running one if that is empty. The workers get the
/// `segments` from `Worker::segment`, by their place in the list. Those must live until the last
/// worker has started. The `arguments` come before the one that tells a worker its rank.
std::shared_ptr<Host> local_host(std::string program = {},
                                 std::vector<const SharedSegment*> segments = {},
                                 std::vector<std::string> arguments = {});

}  // namespace lockstep::futures

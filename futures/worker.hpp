#pragma once

#include <memory>

#include "futures/abort_flag.hpp"
#include "futures/server.hpp"
#include "futures/shared_segment.hpp"

namespace lockstep::futures {

/// How a host tells a new process that it is a worker, and what that process finds open.
namespace launch {

/// The only argument, followed by the rank.
inline constexpr std::string_view rank_flag = "--lockstep-replica=";

/// Holds the pool's pid, until the worker has attached.
inline constexpr const char* parent_variable = "LOCKSTEP_PARENT_PID";

inline constexpr int socket_descriptor = 3;
inline constexpr int abort_descriptor = 4;
inline constexpr int first_segment_descriptor = 5;

}  // namespace launch

/// A process that a `ProcessPool` started, seen from the inside.
class Worker {
 public:
  /// Null unless a pool started this process. From here on a worker ignores SIGINT and SIGTERM, and
  /// dies with the pool's process. Call it before any thread starts.
  static std::unique_ptr<Worker> attach(int argc, char** argv);

  explicit Worker(int rank);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] const AbortFlag& abort_flag() const { return abort_flag_; }

  /// The segment at `index` in the list that `local_host` was given. Take each one once.
  [[nodiscard]] static SharedSegment segment(int index);

  /// Answers calls until the pool shuts down.
  void serve(const Server& server);

 private:
  int rank_;
  FileDescriptor socket_;
  SharedSegment abort_segment_;
  SharedAbortFlag abort_flag_{abort_segment_};
};

}  // namespace lockstep::futures

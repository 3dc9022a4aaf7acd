#pragma once

#include <sys/types.h>

#include "futures/host.hpp"

namespace lockstep::futures {

struct Command {
  std::string program;
  std::vector<std::string> arguments;  ///< From `argv[0]` on.
  Environment environment;
  std::vector<int> descriptors;  ///< They become 3, 4 and so on. All others past 2 are closed.
};

/// Owns a child process, which starts with no input and with SIGINT and SIGTERM blocked. The
/// destructor kills and reaps it.
class ChildProcess final : public Process {
 public:
  explicit ChildProcess(const Command& command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() override;

  [[nodiscard]] int pid() const override { return pid_; }
  void wait_until(std::chrono::steady_clock::time_point deadline) override;
  std::string stop() override;

 private:
  void kill();
  void reap(int flags);

  pid_t pid_ = -1;
  bool reaped_ = false;
  std::optional<int> status_;  // Stays empty where the program has SIGCHLD ignored.
};

}  // namespace lockstep::futures

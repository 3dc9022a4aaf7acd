#include "futures/child_process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <memory>
#include <string_view>
#include <thread>

#include "futures/system/file_descriptor.hpp"

namespace lockstep::futures {
namespace {

void check(int code) {
  if (code != 0) throw_system_error("prepare a new process", code);
}

std::vector<std::string> environment_with(const Environment& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!changes.contains(std::string(text.substr(0, text.find('='))))) entries.emplace_back(text);
  }
  for (const auto& [name, value] : changes) {
    if (value) entries.push_back(name + "=" + *value);
  }
  return entries;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

/// Returns copies of the descriptors, which must stay open until the child has started.
std::vector<FileDescriptor> pass_descriptors(posix_spawn_file_actions_t& actions,
                                             const std::vector<int>& descriptors) {
  // The copies lie above the target numbers, so that no dup2 overwrites another one's source.
  const int end = 3 + static_cast<int>(descriptors.size());
  std::vector<FileDescriptor> copies;
  int target = 3;
  for (const int descriptor : descriptors) {
    copies.emplace_back(::fcntl(descriptor, F_DUPFD_CLOEXEC, end), "copy a descriptor");
    check(::posix_spawn_file_actions_adddup2(&actions, copies.back().get(), target++));
  }
  check(::posix_spawn_file_actions_addclosefrom_np(&actions, end));
  check(::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0));
  return copies;
}

void reset_signals(posix_spawnattr_t& attributes) {
  sigset_t signals;
  sigfillset(&signals);
  check(::posix_spawnattr_setsigdefault(&attributes, &signals));
  // A Ctrl-C reaches the whole process group, also a child that is still loading its libraries.
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  check(::posix_spawnattr_setsigmask(&attributes, &signals));
  check(::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK));
}

}  // namespace

ChildProcess::ChildProcess(const Command& command) {
  posix_spawn_file_actions_t actions;
  check(::posix_spawn_file_actions_init(&actions));
  const std::shared_ptr<void> actions_owner(&actions, ::posix_spawn_file_actions_destroy);
  const std::vector<FileDescriptor> copies = pass_descriptors(actions, command.descriptors);

  posix_spawnattr_t attributes;
  check(::posix_spawnattr_init(&attributes));
  const std::shared_ptr<void> attributes_owner(&attributes, ::posix_spawnattr_destroy);
  reset_signals(attributes);

  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> environment = environment_with(command.environment);
  const int code =
      ::posix_spawnp(&pid_, command.program.c_str(), &actions, &attributes,
                     null_terminated(arguments).data(), null_terminated(environment).data());
  if (code != 0) throw_system_error("start " + command.program, code);
}

ChildProcess::~ChildProcess() { kill(); }

/// A process that is already on its way out keeps its own status.
void ChildProcess::kill() {
  if (reaped_) return;
  ::kill(pid_, SIGKILL);
  reap(0);
}

void ChildProcess::wait_until(std::chrono::steady_clock::time_point deadline) {
  while (!reaped_ && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    reap(WNOHANG);
  }
}

std::string ChildProcess::stop() {
  kill();
  if (!status_) return "ended";
  if (WIFEXITED(*status_)) return fmt::format("exited with code {}", WEXITSTATUS(*status_));
  const int number = WTERMSIG(*status_);
  const char* name = ::sigabbrev_np(number);
  return name != nullptr ? fmt::format("was killed by SIG{}", name)
                         : fmt::format("was killed by signal {}", number);
}

void ChildProcess::reap(int flags) {
  int status = 0;
  pid_t result = 0;
  do {
    result = ::waitpid(pid_, &status, flags);
  } while (result < 0 && errno == EINTR);
  reaped_ = result != 0;
  if (result > 0) status_ = status;
}

}  // namespace lockstep::futures

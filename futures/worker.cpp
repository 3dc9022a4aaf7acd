#include "futures/worker.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string>

namespace lockstep::futures {
namespace {

FileDescriptor inherited(int number) {
  // A program that the worker starts must not hold the socket open, which would hide its death.
  const bool open = ::fcntl(number, F_SETFD, FD_CLOEXEC) == 0;
  return {open ? number : -1, "take over a descriptor from the coordinator"};
}

void die_with(pid_t parent) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // No signal comes for a parent that died before the line above.
  if (::getppid() != parent) std::raise(SIGKILL);
}

/// Workers hold state that must be saved first, so it is the pool's process that decides to stop.
void ignore_stop_signals() {
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace

std::unique_ptr<Worker> Worker::attach(int argc, char** argv) {
  const char* parent = std::getenv(launch::parent_variable);
  if (parent == nullptr || argc != 2 || !std::string_view(argv[1]).starts_with(launch::rank_flag)) {
    return nullptr;
  }
  die_with(std::stoi(parent));
  ::unsetenv(launch::parent_variable);
  ignore_stop_signals();
  std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails, and can say why.
  const int rank = std::stoi(argv[1] + launch::rank_flag.size());
  ::prctl(PR_SET_NAME, fmt::format("lockstep-{}", rank).c_str());
  return std::make_unique<Worker>(rank);
}

Worker::Worker(int rank)
    : rank_(rank),
      socket_(inherited(launch::socket_descriptor)),
      abort_segment_(inherited(launch::abort_descriptor)) {}

SharedSegment Worker::segment(int index) {
  return SharedSegment(inherited(launch::first_segment_descriptor + index));
}

void Worker::serve(const Server& server) { server.serve(std::move(socket_)); }

}  // namespace lockstep::futures

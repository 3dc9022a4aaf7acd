#include "apps/cli/train/stop_signals.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "lockstep/cluster.hpp"

namespace lockstep::cli {
namespace {

std::atomic<int> received{0};
std::atomic<bool> training{false};
std::atomic<bool> launched{false};

/// Slurm sends SIGTERM twice at once, and follows it with a SIGKILL of its own.
void on_signal(int number) {
  const bool insists = received.exchange(number) != 0 && (number != SIGTERM || !launched);
  if (insists || !training) std::_Exit(128 + number);
}

void handle_with(void (*handler)(int)) {
  std::signal(SIGINT, handler);
  std::signal(SIGTERM, handler);
}

}  // namespace

StopSignals::StopSignals() {
  launched = launched_task().has_launcher;
  handle_with(on_signal);
}

StopSignals::~StopSignals() { handle_with(SIG_DFL); }

void StopSignals::defer() { training = true; }

bool StopSignals::wants_to_stop() { return received != 0; }

int StopSignals::exit_code() { return 128 + received; }

}  // namespace lockstep::cli

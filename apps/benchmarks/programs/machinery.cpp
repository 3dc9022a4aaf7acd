// Times the parts of Lockstep that lie around a model, for machinery.py. Each command prints one
// JSON object, with its times in seconds.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "apps/benchmarks/programs/idle_model.hpp"

namespace {

using namespace lockstep;
using namespace lockstep::benchmarks;

void update(Coordinator& pool) {
  const PreparedBatches batches = pool.prepare_batches(std::vector<Batch>(pool.replicas().size()));
  Future<BatchResult> forward = pool.forward(batches);
  pool.update();
  forward.get();
}

/// One byte, to a child process and back.
double ping_pong(int count) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) throw Error("no socket pair");
  char byte = 0;
  const pid_t child = ::fork();
  ::close(ends[child == 0 ? 0 : 1]);
  if (child == 0) {
    while (::read(ends[1], &byte, 1) == 1 && ::write(ends[1], &byte, 1) == 1) {
    }
    std::_Exit(0);
  }
  const double seconds = seconds_each(count, [&] {
    if (::write(ends[0], &byte, 1) != 1 || ::read(ends[0], &byte, 1) != 1) throw Error("no echo");
  });
  ::close(ends[0]);
  ::waitpid(child, nullptr, 0);
  return seconds;
}

void time_calls(std::int64_t count, const CoordinatorOptions& options) {
  const double bare = ping_pong(static_cast<int>(count));
  Coordinator pool({"idle", "1"}, options);
  const double call =
      seconds_each(static_cast<int>(count), [&] { pool.call_async<rpc::CheckOverflow>(0).get(); });
  std::printf("{\"call\": %g, \"ping_pong\": %g}\n", call, bare);
}

void time_all_reduce(std::int64_t bytes, const CoordinatorOptions& options) {
  std::printf("{\"all_reduce\": %g}\n", try_all_reduce(options, bytes).seconds);
}

/// The coordinator's cost is the processor time of its process.
void time_coordinator(std::int64_t updates, const CoordinatorOptions& options) {
  std::optional<Coordinator> pool;
  const double start_up = seconds_each(1, [&] { pool.emplace(ModelChoice{"idle", "1"}, options); });
  const double cost =
      seconds_each(static_cast<int>(updates), [&] { update(*pool); }, CLOCK_PROCESS_CPUTIME_ID);
  std::printf("{\"start_up\": %g, \"coordinator\": %g}\n", start_up, cost);
}

/// Each phase's median over some updates, on replica 0.
void time_phases(std::int64_t parameters, CoordinatorOptions options) {
  constexpr std::size_t updates = 7;
  Profiler profiler;
  options.profiler = &profiler;
  Coordinator pool({"idle", std::to_string(parameters)}, options);
  std::map<std::string, double> so_far;
  std::map<std::string, std::vector<double>> times;
  for (std::size_t i = 0; i < updates; ++i) {
    update(pool);
    for (const PhaseTime& time : profiler.totals()) {
      if (time.rank != 0) continue;
      times[time.phase].push_back(time.seconds - std::exchange(so_far[time.phase], time.seconds));
    }
  }
  for (auto& [phase, seconds] : times) std::ranges::sort(seconds);
  std::printf("{\"exchange\": %g, \"optimizer\": %g}\n", times["exchange"].at(updates / 2),
              times["optimizer"].at(updates / 2));
}

}  // namespace

int main(int argc, char** argv) try {
  serve_if_replica(argc, argv, idle_model());
  const std::map<std::string, std::function<void(std::int64_t, const CoordinatorOptions&)>>
      commands{{"calls", time_calls},
               {"all-reduce", time_all_reduce},
               {"coordinator", time_coordinator},
               {"phases", time_phases}};
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 4 || !commands.contains(words[0])) {
    throw UsageError("give calls, all-reduce, coordinator or phases, a size, devices and replicas");
  }
  commands.at(words[0])(std::stoll(words[1]),
                        {.devices = words[2], .replicas = std::stoi(words[3])});
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

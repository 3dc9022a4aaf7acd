// Times the parts of Lockstep that lie around a model, for machinery.py and clusters.py. Each
// command prints one JSON object, with its times in seconds.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <lockstep/lockstep.hpp>

namespace {

using namespace lockstep;

/// Has as many parameters as its config says, and does no work.
class Idle final : public Model {
 public:
  explicit Idle(const ModelContext& context) : parameters_(std::stoll(context.config)) {}

  [[nodiscard]] ModelSpec spec() const override { return {{{"weights", {parameters_}}}}; }
  void initialize(const ModelMemory& /*host*/) override {}
  void bind(const ModelMemory& /*device*/) override {}
  std::any prepare(ByteView /*batch*/) override { return {}; }

  PassResult forward(const std::any& batch, const PassContext& pass,
                     Gradients& /*gradients*/) override {
    return evaluate(batch, pass);
  }

  PassResult evaluate(const std::any& /*batch*/, const PassContext& /*pass*/) override {
    return {{.sample_size = 1}};
  }

 private:
  std::int64_t parameters_;
};

/// For one of `count` calls of `work`.
double seconds_each(int count, const std::function<void()>& work,
                    clockid_t clock = CLOCK_MONOTONIC) {
  const auto now = [clock] {
    timespec time{};
    ::clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
  };
  const double start = now();
  for (int i = 0; i < count; ++i) work();
  return (now() - start) / count;
}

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

/// The same on so many machines. With 0, this process is one of the others.
void time_cluster(std::int64_t machines, CoordinatorOptions options) {
  const char* address = std::getenv("MACHINERY_ADDRESS");
  const char* secret = std::getenv("MACHINERY_SECRET_FILE");
  if (address == nullptr || secret == nullptr) throw UsageError("clusters.py runs this command");
  const ClusterOptions meeting{address, secret, {}, static_cast<int>(machines)};
  if (machines == 0) return join_cluster(meeting, options);
  options.cluster = std::make_shared<Cluster>(meeting);
  time_coordinator(100, options);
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
  serve_if_replica(
      argc, argv,
      {{"idle", [](const ModelContext& context) { return std::make_unique<Idle>(context); }}});
  const std::map<std::string, std::function<void(std::int64_t, const CoordinatorOptions&)>>
      commands{{"calls", time_calls},
               {"all-reduce", time_all_reduce},
               {"coordinator", time_coordinator},
               {"cluster", time_cluster},
               {"phases", time_phases}};
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 4 || !commands.contains(words[0])) {
    throw UsageError(
        "give calls, all-reduce, coordinator, cluster or phases, a size, devices and replicas");
  }
  commands.at(words[0])(std::stoll(words[1]),
                        {.devices = words[2], .replicas = std::stoi(words[3])});
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

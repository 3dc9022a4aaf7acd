#include "futures/process_pool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "futures/worker.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using futures::ProcessPool;

/// Appends to the worker's text, and returns all of it.
struct Append {
  static constexpr std::string_view name = "append";
  using Reply = std::string;
  std::string text;
};

/// Writes the worker's rank, plus one, to its byte of the first segment.
struct Sign {
  static constexpr std::string_view name = "sign";
  using Reply = void;
};

struct IsOpen {
  static constexpr std::string_view name = "is_open";
  using Reply = bool;
  int descriptor;
};

/// Starts a pool of the worker's own, and returns the pid of its worker.
struct Nest {
  static constexpr std::string_view name = "nest";
  using Reply = int;
};

enum class Fault : std::uint8_t { throws, exits, crashes, hangs };

struct Misbehave {
  static constexpr std::string_view name = "misbehave";
  using Reply = void;
  Fault fault;
};

/// Rank 1 misbehaves while the others wait for it.
struct Meet {
  static constexpr std::string_view name = "meet";
  static constexpr bool collective = true;
  using Reply = void;
  Fault fault;
};

static_assert(futures::SingleCall<Append> && !futures::SingleCall<Meet>);

void commit(Fault fault) {
  if (fault == Fault::throws) throw std::runtime_error("as asked");
  if (fault == Fault::exits) std::_Exit(3);
  if (fault == Fault::crashes) std::raise(SIGKILL);
  std::this_thread::sleep_for(1h);
}

futures::PoolOptions workers(int count) {
  return {.workers = std::vector<futures::WorkerOptions>(count, {"test"})};
}

void serve(futures::Worker& worker) {
  std::string text;
  std::unique_ptr<ProcessPool> nested;
  futures::Server server;
  server.on<Append>([&](const Append& call) { return text += call.text; });
  server.on<Sign>([&](const Sign&) {
    futures::Worker::segment(0).map(0, 16).data()[worker.rank()] = std::byte(worker.rank() + 1);
  });
  server.on<IsOpen>([](const IsOpen& call) { return ::fcntl(call.descriptor, F_GETFD) >= 0; });
  server.on<Nest>([&](const Nest&) {
    nested = std::make_unique<ProcessPool>(workers(1));
    nested->call(0, Append{}).get();
    nested->call(0, Misbehave{Fault::hangs});
    return nested->pid(0);
  });
  server.on<Misbehave>([](const Misbehave& call) { commit(call.fault); });
  server.on<Meet>([&](const Meet& call) {
    if (worker.rank() == 1) commit(call.fault);
    for (;; std::this_thread::sleep_for(1ms)) worker.abort_flag().throw_if_raised();
  });
  worker.serve(server);
}

/// Waits a generous while for a process to be gone, or to be a zombie that nobody has reaped.
bool ends(int pid) {
  for (int attempt = 0; attempt < 3000; ++attempt, std::this_thread::sleep_for(10ms)) {
    std::string status;
    std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
    if (status.empty() || status.find(") Z ") != std::string::npos) return true;
  }
  return false;
}

TEST(ProcessPool, RunsCallsInFlightInTheirOrder) {
  ProcessPool pool(workers(2));
  std::vector<Future<std::string>> replies;
  for (const char* letter : {"a", "b", "c"}) replies.push_back(pool.call(1, Append{letter}));
  EXPECT_THAT(when_all(std::move(replies)).get(), testing::ElementsAre("a", "ab", "abc"));
  EXPECT_THAT(pool.call_all(Append{"!"}).get(), testing::ElementsAre("!", "abc!"));
}

TEST(ProcessPool, CarriesMessagesThatOverfillTheSocketBothWays) {
  ProcessPool pool(workers(1));
  const std::string large(std::size_t{3} << 20, 'x');
  auto first = pool.call(0, Append{large});
  auto second = pool.call(0, Append{large});
  EXPECT_TRUE(second.get() == large + large);
  EXPECT_TRUE(first.get() == large);
}

TEST(ProcessPool, SharesSegmentsAndNoOtherDescriptor) {
  const futures::FileDescriptor leaky(::fcntl(STDERR_FILENO, F_DUPFD, 100), "copy stderr");
  futures::SharedSegment segment("test");
  futures::PoolOptions options = workers(3);
  options.host = futures::local_host({}, {&segment});
  ProcessPool pool(options);
  pool.call_all(Sign{}).get();
  const futures::Mapping mapping = segment.map(0, 4);
  EXPECT_EQ(text_of({mapping.data(), 3}), "\1\2\3");
  segment.clear();
  EXPECT_EQ(mapping.data()[0], std::byte{0});
  EXPECT_FALSE(pool.call(0, IsOpen{leaky.get()}).get());
}

TEST(ProcessPool, RethrowsAnExceptionAndGoesOn) {
  ProcessPool pool(workers(2));
  auto failing = pool.call(1, Misbehave{Fault::throws});
  auto next = pool.call(1, Append{"alive"});
  EXPECT_THAT(
      [&] { failing.get(); },
      testing::Throws<ReplicaError>(testing::AllOf(
          testing::Property(&ReplicaError::rank, 1),
          testing::Property(&ReplicaError::what,
                            testing::ContainsRegex("replica 1 .* in misbehave: as asked")))));
  EXPECT_EQ(next.get(), "alive");
}

TEST(ProcessPool, FailsPendingAndLaterCallsOfADeadWorkerAlone) {
  for (const auto& [fault, cause] : {std::pair(Fault::exits, "exited with code 3 in misbehave"),
                                     std::pair(Fault::crashes, "killed by SIGKILL in misbehave")}) {
    ProcessPool pool(workers(2));
    auto fatal = pool.call(1, Misbehave{fault});
    auto queued = pool.call(1, Append{});
    const auto lost = fails_with<ReplicaLost>("replica 1", cause);
    EXPECT_THAT([&] { fatal.get(); }, lost);
    EXPECT_THAT([&] { queued.get(); }, lost);
    EXPECT_THAT([&] { pool.call(1, Append{}).get(); }, lost);
    EXPECT_EQ(pool.call(0, Append{"alive"}).get(), "alive");
  }
}

TEST(ProcessPool, KillsAWorkerThatHangs) {
  futures::PoolOptions options = workers(1);
  options.timeout = 300ms;
  ProcessPool pool(options);
  EXPECT_THAT([&] { pool.call(0, Misbehave{Fault::hangs}).get(); },
              fails_with<ReplicaLost>("no answer for 0.3 s"));
  EXPECT_TRUE(ends(pool.pid(0)));
}

TEST(ProcessPool, TimesEachCallByItselfAndByTheLatestTimeout) {
  ProcessPool pool(workers(1));
  pool.call(0, Append{}).get();
  pool.set_timeout(300ms);
  for (const auto pause : {100ms, 100ms, 100ms, 400ms}) {
    pool.call(0, Append{}).get();
    std::this_thread::sleep_for(pause);
  }
  pool.call(0, Append{}).get();
  EXPECT_THAT([&] { pool.call(0, Misbehave{Fault::hangs}).get(); },
              fails_with<ReplicaLost>("no answer for 0.3 s in misbehave"));
}

TEST(ProcessPool, TakesCallsFromAContinuationAndTheCallerAtOnce) {
  ProcessPool pool(workers(1));
  std::vector<Future<Future<std::string>>> nested(200);
  for (auto& each : nested) {
    each = pool.call(0, Append{"a"}).then([&](const std::string&) {
      return pool.call(0, Append{"b"});
    });
  }
  for (auto& each : nested) each.get().get();
  EXPECT_EQ(pool.call(0, Append{}).get().size(), 400);
}

TEST(ProcessPool, FreesTheOthersFromACollectiveAndNamesTheCause) {
  for (const auto& [fault, cause] :
       {std::pair(Fault::throws, "as asked"), std::pair(Fault::crashes, "SIGKILL")}) {
    ProcessPool pool(workers(3));
    EXPECT_THAT([&] { pool.call_all(Meet{fault}).get(); },
                fails_with<ReplicaLost>("replica 1", cause));
    EXPECT_EQ(pool.call(2, Append{"free"}).get(), "free");
  }
}

TEST(ProcessPool, WorkersOutliveStopSignalsAndTheThreadThatMadeThem) {
  std::unique_ptr<ProcessPool> pool;
  std::thread([&] { pool = std::make_unique<ProcessPool>(workers(1)); }).join();
  for (const int number : {SIGINT, SIGTERM}) {
    ::kill(pool->pid(0), number);
    EXPECT_EQ(pool->call(0, Append{}).get(), "");
  }
}

TEST(ProcessPool, WorkersDieWithTheProcessThatHoldsIt) {
  ProcessPool pool(workers(1));
  const int grandchild = pool.call(0, Nest{}).get();
  ::kill(pool.pid(0), SIGKILL);
  EXPECT_TRUE(ends(grandchild));
}

TEST(ProcessPool, FailsWhatIsPendingWhenItIsDestroyed) {
  auto pool = std::make_unique<ProcessPool>(workers(1));
  const int pid = pool->pid(0);
  auto pending = pool->call(0, Misbehave{Fault::hangs});
  pool.reset();
  EXPECT_THAT([&] { pending.get(); }, fails_with<Error>("shut down"));
  EXPECT_TRUE(ends(pid));
}

TEST(ProcessPool, NamesAProgramThatIsMissingOrDoesNotServe) {
  futures::PoolOptions options = workers(1);
  options.host = futures::local_host("/no/such/program");
  EXPECT_THAT([&] { const ProcessPool pool(options); }, fails_with<Error>("/no/such/program"));
  options.host = futures::local_host("true");
  EXPECT_THAT([&] { ProcessPool(options).call(0, Append{}).get(); },
              fails_with<ReplicaLost>("serve_if_replica"));
}

constexpr const char* forget_to_serve = "TEST_FORGETS_TO_SERVE";

TEST(ProcessPool, DoesNotSpawnFromAWorkerThatForgotToServe) {
  futures::PoolOptions options = workers(1);
  options.workers[0].environment[forget_to_serve] = "1";
  EXPECT_THAT([&] { ProcessPool(options).call(0, Append{}).get(); },
              fails_with<ReplicaLost>("exited with code 42"));
}

TEST(ProcessPool, ReachesItsWorkersThroughTheHostAlone) {
  struct Relay : futures::Host {
    Started start(int rank, const futures::Environment& environment) override {
      calls += "start ";
      return local->start(rank, environment);
    }
    void abort() override {
      calls += "abort ";
      local->abort();
    }
    std::shared_ptr<Host> local = futures::local_host();
    std::string calls;
  };
  const auto relay = std::make_shared<Relay>();
  futures::PoolOptions options = workers(2);
  options.host = relay;
  EXPECT_THAT([&] { ProcessPool(options).call_all(Meet{Fault::crashes}).get(); },
              fails_with<ReplicaLost>("replica 1"));
  EXPECT_EQ(relay->calls, "start start abort ");
}

TEST(ProcessPool, RefusesARankThatIsNotThere) {
  ProcessPool pool(workers(2));
  EXPECT_THAT([&] { pool.call(2, Append{}); }, fails_with<UsageError>("no replica 2"));
}

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace lockstep;
  if (std::getenv(test::forget_to_serve) != nullptr) {
    futures::PoolOptions options = test::workers(1);
    options.host = futures::local_host("true");
    const auto spawn = [&] { const futures::ProcessPool pool(options); };
    return testing::Matches(test::fails_with<UsageError>("serve_if_replica"))(spawn) ? 42 : 1;
  }
  if (const auto worker = futures::Worker::attach(argc, argv)) {
    test::serve(*worker);
    return 0;
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}

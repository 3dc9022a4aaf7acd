#include "tests/support/backends.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

std::int64_t spans_of(const Profiler& profiler, int rank, const std::string& phase) {
  for (const PhaseTime& time : profiler.totals()) {
    if (time.rank == rank && time.phase == phase) return time.count;
  }
  return 0;
}

TEST(Profiler, JudgesAReplicaByItsTimeForOneBatch) {
  Profiler profiler;
  const auto add = [&](int rank, std::int64_t milliseconds, const char* phase = "forward") {
    profiler.add({rank, phase, 0, milliseconds * 1'000'000});
  };
  for (int batch = 0; batch < 3; ++batch) add(0, 100);
  EXPECT_FALSE(profiler.straggler());
  add(1, 120);
  add(1, 900, "exchange");
  EXPECT_FALSE(profiler.straggler());
  add(2, 220);
  EXPECT_EQ(profiler.straggler().value().rank, 2);
  EXPECT_THAT(profiler.summary(), testing::ContainsRegex("replica 0 +0.300 +3 +100.000  forward"));
  EXPECT_THAT(profiler.summary(), testing::HasSubstr("straggler: replica 2 takes 2.00 times"));
}

class Profiling : public OnPool, protected Runs {
 protected:
  Profiler profiler_;
  void TearDown() override { replicas_.reset(); }
};
RUN_ON(cpu, Cpu, Profiling, 3);
RUN_ON(stand_in, StandIn, Profiling, 3);
RUN_ON(gpu, Gpu, Profiling, 3);

TEST_P(Profiling, CountsEachPhaseOfEachReplicaAndChangesNoBits) {
  struct : Callback {
    std::string name() const override { return "idle"; }
  } idle;
  config_ = "dropout hook";
  run("a", {.max_epochs = 1, .callbacks = {&idle}}, on_pool({.profiler = &profiler_}));
  EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 1}));

  for (const int rank : {0, 1, 2}) {
    const int share = rank == 0 ? 3 : 2;
    EXPECT_EQ(spans_of(profiler_, rank, "transfer"), 2 * share);
    for (const char* phase : {"forward", "evaluation"})
      EXPECT_EQ(spans_of(profiler_, rank, phase), share);
    for (const char* phase : {"exchange", "before_step", "optimizer"})
      EXPECT_EQ(spans_of(profiler_, rank, phase), 3);
  }
  EXPECT_EQ(spans_of(profiler_, Span::coordinator, "data"), 3);
  EXPECT_EQ(spans_of(profiler_, Span::coordinator, "validation"), 1);
  EXPECT_EQ(spans_of(profiler_, Span::coordinator, "snapshot"), 2);
  EXPECT_GT(spans_of(profiler_, Span::coordinator, "callback idle"), 3);
}

TEST_P(Profiling, LeavesGpusAloneIfAsked) {
  Profiler gentle(/*times_gpus=*/false);
  run("a", {.max_updates = 1}, on_pool({.profiler = &gentle}));
  EXPECT_EQ(spans_of(gentle, 0, "optimizer"), replicas_->replicas()[0].device == "CPU" ? 1 : 0);
  EXPECT_EQ(spans_of(gentle, Span::coordinator, "validation"), 1);
  replicas_.reset();
}

TEST_P(Profiling, NamesTheReplicaThatTheOthersWaitFor) {
  for (const int index : {1, 4}) data_.replaced[{1, index}] = Samples{.fault = Fault::dawdles};
  run("a", {.max_updates = 2}, on_pool({.profiler = &profiler_}));
  EXPECT_EQ(profiler_.straggler().value().rank, 1);
}

/// A viewer drops a span that begins within another of its lane and ends after it.
TEST_P(Profiling, WritesATraceWhoseSpansNest) {
  run("a", {.max_epochs = 1}, on_pool({.profiler = &profiler_}));
  profiler_.write_trace(folder_ / "trace.json");

  std::map<int, std::string> lanes;
  std::map<int, std::vector<std::pair<double, double>>> spans;
  const auto trace = nlohmann::json::parse(std::ifstream(folder_ / "trace.json"));
  for (const auto& event : trace.at("traceEvents")) {
    if (event["ph"] == "M") lanes[event["pid"]] = event["args"]["name"];
    if (event["ph"] != "X") continue;
    const double begin = event["ts"];
    spans[event["pid"]].emplace_back(begin, begin + event["dur"].get<double>());
  }
  ASSERT_EQ(lanes.size(), 4);
  for (const auto& [lane, name] : lanes) {
    EXPECT_THAT(name, testing::MatchesRegex("coordinator|replica [012]"));
    EXPECT_GT(spans[lane].size(), 10);
    for (const auto& [begin, end] : spans[lane]) {
      for (const auto& [inner, inner_end] : spans[lane]) {
        EXPECT_FALSE(begin < inner && inner + 0.01 < end && end < inner_end);
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::test

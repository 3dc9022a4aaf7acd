#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

/// The phases of one replica over three updates of one batch, by their first letters.
std::string order_of_work(bool early) {
  struct : Data {
    [[nodiscard]] bool sends_early() const override { return early; }
    bool early = false;
  } data;
  data.early = early;
  const TemporaryDirectory folder;
  Profiler profiler;
  Coordinator pool = start({.replicas = 1, .profiler = &profiler});
  Trainer(pool, data, {.directory = folder / "run", .batches_per_update = 1, .max_updates = 3})
      .run();
  profiler.write_trace(folder / "trace.json");

  std::string order;
  const auto trace = nlohmann::json::parse(std::ifstream(folder / "trace.json"));
  for (const auto& span : trace.at("traceEvents")) {
    const std::string phase = span.at("name");
    if (phase == "transfer" || phase == "forward") order += phase.front();
  }
  return order;
}

TEST(EarlyBatches, ArriveBeforeTheUpdateAheadOfThemBegins) {
  EXPECT_EQ(order_of_work(false), "tftftf");
  EXPECT_EQ(order_of_work(true), "ttftff");
}

}  // namespace
}  // namespace lockstep::test

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <sstream>

#include "lockstep/progress.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::MatchesRegex;

/// What a log gets at the second of two updates.
std::vector<std::string> logged(UpdateReport report) {
  testing::internal::CaptureStderr();
  const auto display = progress_display({report.update, "tokens"});
  for (const std::int64_t update : {report.update - 1, report.update}) {
    report.update = update;
    display->on_update(report);
    report.fraction_done *= 2;
  }
  std::istringstream log(testing::internal::GetCapturedStderr());
  std::vector<std::string> lines;
  for (std::string line; std::getline(log, line);) lines.push_back(line);
  return lines;
}

UpdateReport report_of(std::int64_t update, std::int64_t tokens, double loss) {
  UpdateReport report;
  report.update = update;
  report.epoch = update / 2;
  report.batches = {loss * static_cast<double>(tokens), tokens};
  report.lr = 5e-4;
  report.seconds = 1;
  report.fraction_done = 0.25;
  return report;
}

TEST(TheProgressLine, HasEveryFieldWhileTheyFit) {
  EXPECT_THAT(logged(report_of(20, 9000, 2.5)),
              ElementsAre(MatchesRegex("epoch 10 \\| update 20 \\| loss 2.500 \\| lr 5.00e-04 \\| "
                                       "9,000 tokens/s \\| 0:0.:.. left")));
}

TEST(TheProgressLine, FitsEightyColumnsAndKeepsTheUpdateAndTheLoss) {
  for (std::int64_t count = 10; count <= 1'000'000'000'000; count *= 10) {
    UpdateReport report = report_of(count, count, 12.5);
    report.scaling.emplace();
    report.scaling->batches = 65'536;
    report.scaling->gain = 1000;
    report.scaling->progress = static_cast<double>(count);
    const std::vector<std::string> lines = logged(report);
    ASSERT_THAT(lines,
                ElementsAre(testing::HasSubstr(fmt::format("update {} | loss 12.500 | ", count)),
                            fmt::format("  65536 batches | gain 1000.00 | progress {}", count)));
    for (const std::string& line : lines) EXPECT_LE(line.size(), 80) << line;
  }
}

TEST(TheProgressLine, OfAValidationHasTheMetricsAndEscapesTheirNames) {
  std::string written;
  const auto display =
      progress_display({.write = [&](const std::string& text) { written += text; }});
  display->on_validation({7, {3, 2, {{"accuracy", 0.25}, {"a\nb", 1e6}}}, true});
  EXPECT_EQ(written,
            "validation | update 7 | loss 1.500 | a\\x0ab 1e+06 | accuracy 0.25 | best so far\n");
  EXPECT_THROW(progress_display({.interval = 0}), UsageError);
}

}  // namespace
}  // namespace lockstep::test

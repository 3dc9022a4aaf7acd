#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>

#include "lockstep/progress.hpp"
#include "src/reporting/console.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

/// A part of a progress line. Those of the highest rank go first if the line is too long.
struct Field {
  int rank;
  std::string text;
};

std::string fitted(std::vector<Field> fields, std::size_t columns) {
  std::erase_if(fields, [](const Field& field) { return field.text.empty(); });
  while (true) {
    std::string line;
    for (const Field& field : fields) line += (line.empty() ? "" : " | ") + field.text;
    if (line.size() <= columns || fields.size() == 1) return line;
    fields.erase(std::ranges::max_element(fields, {}, &Field::rank));
  }
}

std::string scaling_of(const UpdateReport& report) {
  if (!report.scaling) return "";
  return fmt::format("{} batches | gain {:.2f} | progress {:.0f}", report.scaling->batches,
                     report.scaling->gain, report.scaling->progress);
}

/// A run that only patience ends has no length.
std::string bar_of(double done) {
  if (done <= 0) return "";
  constexpr int cells = 10;
  return fmt::format("[{:<{}}] {:3.0f}%", std::string(static_cast<std::size_t>(cells * done), '#'),
                     cells, std::floor(100 * done));
}

std::string all_metrics(const BatchResult& validation) {
  std::string text;
  for (const auto& [name, value] : validation.metrics) {
    text += fmt::format("{}{} {:.6g}", text.empty() ? "" : " | ", name, value);
  }
  return text;
}

class ProgressDisplay final : public Callback {
 public:
  explicit ProgressDisplay(ProgressOptions options) : options_(std::move(options)) {}

  void on_resume(const ResumeReport& report) override;
  void on_replicas_started(const std::vector<ReplicaInfo>& replicas) override;
  void on_recovery(const RecoveryReport& report) override;
  void on_out_of_memory(const OutOfMemoryReport& report) override;
  void on_update(const UpdateReport& report) override;
  void on_validation(const ValidationReport& report) override;
  void on_shut_down() override { console_.keep_status(); }
  [[nodiscard]] std::string name() const override { return "progress display"; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Mark {
    Clock::time_point time;
    double progress;
  };

  void log(const UpdateReport& report);
  void draw_bar(const UpdateReport& report);
  [[nodiscard]] std::string rate() const;
  [[nodiscard]] std::string time_left(double progress) const;

  ProgressOptions options_;
  Console console_{options_};
  BatchResult batches_;
  double seconds_ = 0;
  std::optional<Mark> first_update_;
};

void ProgressDisplay::on_resume(const ResumeReport& report) {
  if (!report.experiment_change.empty())
    console_.line("note: after update {}, {}", report.update, report.experiment_change);
  for (const std::string& damage : report.damage) console_.line("warning: {}", damage);
  console_.line("resuming from {}", report.checkpoint.string());
  if (!report.platform_change.empty()) {
    console_.line("warning: {}, so the bits may differ from an unbroken run's",
                  report.platform_change);
  }
}

void ProgressDisplay::on_replicas_started(const std::vector<ReplicaInfo>& replicas) {
  std::string devices;
  for (std::size_t rank = 0; rank < replicas.size(); ++rank) {
    const std::string& machine = replicas[rank].machine;
    devices += replicas[rank].device;
    if (rank + 1 < replicas.size()) {
      devices += replicas[rank + 1].machine == machine ? ", " : " on " + machine + "; ";
    } else if (machine != replicas.front().machine) {
      devices += " on " + machine;
    }
  }
  console_.line("replicas: {}", devices);
}

void ProgressDisplay::on_recovery(const RecoveryReport& report) {
  console_.line("warning: {}, at update {}; restarting from update {}", report.cause, report.update,
                report.from_update);
}

void ProgressDisplay::on_out_of_memory(const OutOfMemoryReport& report) {
  console_.line("warning: at update {}, {}; {}", report.update, report.cause,
                report.skipped ? "skipping the batch" : "trying once more");
}

void ProgressDisplay::on_update(const UpdateReport& report) {
  if (!first_update_) first_update_ = {Clock::now(), report.fraction_done};
  if (report.overflow) {
    console_.line("update {} overflowed at a loss scale of {:g}, and is skipped", report.update,
                  report.loss_scale);
    return;
  }
  batches_ += report.batches;
  seconds_ += report.seconds;
  if (console_.is_live()) draw_bar(report);
  if (report.update % options_.interval != 0 && report.fraction_done < 1) return;

  if (!console_.is_live()) log(report);
  batches_ = {};
  seconds_ = 0;
}

void ProgressDisplay::on_validation(const ValidationReport& report) {
  const std::string scores = (options_.scores ? options_.scores : all_metrics)(report.batches);
  console_.line("validation | update {} | loss {:.3f}{}{}{}", report.update,
                report.batches.mean_loss(), scores.empty() ? "" : " | ", scores,
                report.best ? " | best so far" : "");
}

void ProgressDisplay::log(const UpdateReport& report) {
  console_.line("{}", fitted({{4, fmt::format("epoch {}", report.epoch)},
                              {0, fmt::format("update {}", report.update)},
                              {1, fmt::format("loss {:.3f}", batches_.mean_loss())},
                              {5, fmt::format("lr {:.2e}", report.lr)},
                              {3, rate()},
                              {2, time_left(report.fraction_done)}},
                             console_.columns()));
  if (report.scaling) console_.line("  {}", scaling_of(report));
}

void ProgressDisplay::draw_bar(const UpdateReport& report) {
  console_.status(fitted({{0, bar_of(report.fraction_done)},
                          {3, time_left(report.fraction_done)},
                          {1, fmt::format("update {}", report.update)},
                          {2, fmt::format("loss {:.3f}", batches_.mean_loss())},
                          {4, rate()},
                          {5, fmt::format("epoch {}", report.epoch)},
                          {6, fmt::format("lr {:.2e}", report.lr)},
                          {7, scaling_of(report)}},
                         console_.columns()));
}

std::string ProgressDisplay::rate() const {
  const std::size_t rate = std::llround(static_cast<double>(batches_.sample_size) / seconds_);
  return fmt::format("{} {}/s", fmt::group_digits(rate), options_.unit);
}

/// From the wall time since this process's first update, so that validation and saving count.
std::string ProgressDisplay::time_left(double progress) const {
  if (!first_update_ || progress <= first_update_->progress) return "";
  const double elapsed = std::chrono::duration<double>(Clock::now() - first_update_->time).count();
  const double left = elapsed * (1 - progress) / (progress - first_update_->progress);
  if (left >= 1e9) return "";  // A limit that is decades away stands for none.
  const auto whole = std::llround(left);
  return fmt::format("{}:{:02}:{:02} left", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

std::unique_ptr<Callback> progress_display(ProgressOptions options) {
  require_at_least("the interval of the progress lines", options.interval, 1);
  return std::make_unique<ProgressDisplay>(std::move(options));
}

}  // namespace lockstep

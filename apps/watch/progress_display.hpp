#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "apps/watch/console.hpp"
#include "lockstep/callback.hpp"

namespace lockstep::watch {

/// Tells the user how a run is going, on the standard error.
class ProgressDisplay final : public Callback {
 public:
  /// A log gets a line every `interval` updates, with the means since the line before. A terminal
  /// gets a bar instead, which is redrawn in place. Both leave out whole fields to fit, in a log
  /// into 80 columns.
  explicit ProgressDisplay(std::int64_t interval) : interval_(interval) {}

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

  Console console_;
  std::int64_t interval_;
  BatchResult batches_;
  double seconds_ = 0;
  std::optional<Mark> first_update_;
};

}  // namespace lockstep::watch

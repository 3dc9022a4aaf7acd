#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "lockstep/callback.hpp"

namespace lockstep::watch {

/// Writes a run's curves as TensorBoard's event files, one for each start. Where the run goes back,
/// it tells the reader to forget the later updates.
class TensorBoard final : public Callback {
 public:
  explicit TensorBoard(std::filesystem::path directory) : directory_(std::move(directory)) {}

  void on_resume(const ResumeReport& report) override { resumed_at_ = report.update; }
  void on_training_start() override;
  void on_recovery(const RecoveryReport& report) override;
  void on_update(const UpdateReport& report) override;
  void on_validation(const ValidationReport& report) override;
  [[nodiscard]] std::string name() const override { return "tensorboard"; }

 private:
  void start_after(std::int64_t update);
  void write_scalars(std::int64_t update, const std::string& group, const Metrics& values);
  void write_event(std::int64_t update, int field, const std::string& contents);

  std::filesystem::path directory_;
  std::filesystem::path path_;
  std::ofstream file_;
  std::int64_t resumed_at_ = 0;
};

}  // namespace lockstep::watch

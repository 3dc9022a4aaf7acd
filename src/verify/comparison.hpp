#pragma once

#include <exception>
#include <set>

#include "src/trainer/run.hpp"
#include "src/verify/stored_span.hpp"

namespace lockstep {

/// The last callback of a replay. It gives the trainer the span's start, and compares the state at
/// each milestone. It ends the training by throwing `Over`, so that no checkpoint is written.
class Comparison final : public Callback {
 public:
  struct Over : std::exception {};

  /// Both must outlive it.
  Comparison(StoredSpan& span, const VerifyOptions& options) : span_(span), options_(options) {}

  /// Before the trainer runs. Its `max_updates` must be the span's end.
  void watch(Run& run) { run_ = &run; }

  void on_start_up(Trainer& trainer, Coordinator& replicas) override;
  void on_training_start() override;
  void on_validation(const ValidationReport& report) override;
  /// These two come where a run would take the state for a checkpoint: after an update and all that
  /// is due around it, and at the end.
  bool wants_to_stop() override;
  void on_save(std::int64_t update) override;
  [[nodiscard]] std::string name() const override { return "comparison with the run"; }

  [[nodiscard]] const std::optional<Mismatch>& mismatch() const { return mismatch_; }
  [[nodiscard]] const std::set<std::int64_t>& validations() const { return validations_; }

 private:
  void compare_if_due();

  StoredSpan& span_;
  const VerifyOptions& options_;
  Run* run_ = nullptr;
  std::size_t matched_ = 0;  ///< It does not go back in a recovery.
  std::optional<Mismatch> mismatch_;
  std::set<std::int64_t> validations_;
};

}  // namespace lockstep

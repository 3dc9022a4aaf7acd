#pragma once

#include "lockstep/trainer.hpp"

namespace lockstep::cli {

/// While this lives, SIGINT or SIGTERM asks the run to save and stop, and a second one ends the
/// process at once. Under a launcher, only a second SIGINT does.
class StopSignals final : public Callback {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals() override;

  /// Until one of these there is nothing to save or to tidy up, and the first signal exits too.
  static void defer();
  void on_replicas_started(const std::vector<ReplicaInfo>& /*replicas*/) override { defer(); }

  bool wants_to_stop() override;
  [[nodiscard]] std::string name() const override { return "stop signals"; }

  /// 130 or 143, once a signal has come.
  [[nodiscard]] static int exit_code();
};

}  // namespace lockstep::cli

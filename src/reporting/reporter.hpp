#pragma once

#include <vector>

#include "lockstep/trainer.hpp"
#include "src/reporting/callbacks.hpp"
#include "src/support/event_log.hpp"

namespace lockstep {

/// Tells `metrics.jsonl`, and then the callbacks, what happens in a run.
class Reporter {
 public:
  /// `callbacks` must outlive it.
  Reporter(const TrainerOptions& options, bool logs_staleness, Callbacks& callbacks);

  EventLog& log() { return log_; }

  void operator()(const std::vector<ReplicaInfo>& started);
  void operator()(const ResumeReport& report);
  void operator()(const StepReport& report);
  void operator()(const UpdateReport& report);
  void operator()(const BatchChoiceReport& report);
  void operator()(const ValidationReport& report);
  void operator()(const RecoveryReport& report);
  void operator()(const OutOfMemoryReport& report);
  /// Logs where each replica's time has gone since the last such call.
  void log_times(std::int64_t update, const Profiler& profiler);

 private:
  EventLog log_;
  Callbacks& callbacks_;
  bool several_steps_;
  bool logs_staleness_;
  std::map<int, std::string> machines_;                           ///< The last that had each rank.
  std::map<std::pair<int, std::string>, double> logged_seconds_;  ///< By rank and phase.
};

}  // namespace lockstep

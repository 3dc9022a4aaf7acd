#include "src/reporting/reporter.hpp"

namespace lockstep {
namespace {

/// What the events of a step and of an update share, with the field that tells them apart.
Trainer::Fields fields_of(const StepReport& report, const Trainer::Fields::value_type& own) {
  return {{"update", report.update},
          own,
          {"loss", report.batches.mean_loss()},
          {"tokens", report.batches.sample_size},
          {"lr", report.lr},
          {"grad_norm", report.grad_norm}};
}

}  // namespace

Reporter::Reporter(const TrainerOptions& options, bool logs_staleness, Callbacks& callbacks)
    : log_(options.directory / "metrics.jsonl"),
      callbacks_(callbacks),
      several_steps_(options.steps.size() > 1),
      logs_staleness_(logs_staleness) {}

void Reporter::operator()(const std::vector<ReplicaInfo>& started) {
  for (const auto& [rank, pid, device, machine] : started) {
    log_.write("replica_started",
               {{"rank", rank}, {"pid", pid}, {"device", device}, {"machine", machine}});
    machines_[rank] = machine;
  }
  callbacks_.each(&Callback::on_replicas_started, started);
}

void Reporter::operator()(const ResumeReport& report) {
  for (const std::string& cause : report.damage)
    log_.write("damaged_checkpoint", {{"cause", cause}});
  log_.write("resume", {{"update", report.update},
                        {"path", report.checkpoint.string()},
                        {"platform_change", report.platform_change}});
  if (!report.experiment_change.empty())
    log_.write("change", {{"update", report.update}, {"fields", report.experiment_change}});
  callbacks_.each(&Callback::on_resume, report);
}

void Reporter::operator()(const StepReport& report) {
  if (several_steps_) {
    log_.write("step", fields_of(report, {"objective", report.objective}), report.batches.metrics);
  }
  if (report.overflow) {
    log_.write("overflow", {{"update", report.update}, {"loss_scale", report.loss_scale}});
  }
  callbacks_.each(&Callback::on_step, report);
}

void Reporter::operator()(const UpdateReport& report) {
  Trainer::Fields fields = fields_of(report, {"epoch", report.epoch});
  fields.emplace_back("seconds", report.seconds);
  fields.emplace_back("exchanged_bytes", report.exchanged_bytes);
  if (logs_staleness_) fields.emplace_back("staleness", report.staleness);
  if (const std::optional<ScalingReport>& scaling = report.scaling) {
    fields.insert(fields.end(), {{"batch_count", scaling->batches},
                                 {"gain", scaling->gain},
                                 {"noise_scale", scaling->noise_scale},
                                 {"progress", scaling->progress},
                                 {"sync_seconds", scaling->sync_seconds}});
  }
  log_.write("update", fields, report.batches.metrics);
  callbacks_.each(&Callback::on_update, report);
}

void Reporter::operator()(const BatchChoiceReport& report) {
  log_.write("batch_size", {{"update", report.update},
                            {"batches", report.batches},
                            {"predicted_seconds", report.predicted_seconds},
                            {"predicted_speedup", report.predicted_speedup}});
  callbacks_.each(&Callback::on_batch_choice, report);
}

void Reporter::operator()(const ValidationReport& report) {
  log_.write("validation",
             {{"update", report.update},
              {"loss", report.batches.mean_loss()},
              {"tokens", report.batches.sample_size}},
             report.batches.metrics);
  callbacks_.each(&Callback::on_validation, report);
}

void Reporter::operator()(const RecoveryReport& report) {
  log_.write("recovery", {{"rank", report.rank},
                          {"cause", report.cause},
                          {"update", report.update},
                          {"from_update", report.from_update}});
  callbacks_.each(&Callback::on_recovery, report);
}

void Reporter::operator()(const OutOfMemoryReport& report) {
  log_.write("out_of_memory", {{"rank", report.rank},
                               {"cause", report.cause},
                               {"update", report.update},
                               {"action", report.skipped ? "skip" : "retry"}});
  callbacks_.each(&Callback::on_out_of_memory, report);
}

void Reporter::log_times(std::int64_t update, const Profiler& profiler) {
  std::map<int, Trainer::Fields> ranks;
  for (const auto& [rank, phase, count, seconds] : profiler.totals()) {
    if (rank == Span::coordinator) continue;
    const Trainer::Fields head{{"update", update}, {"rank", rank}, {"machine", machines_[rank]}};
    ranks.try_emplace(rank, head)
        .first->second.emplace_back(
            phase, seconds - std::exchange(logged_seconds_[{rank, phase}], seconds));
  }
  for (const auto& [rank, fields] : ranks) log_.write("time", fields);
}

}  // namespace lockstep

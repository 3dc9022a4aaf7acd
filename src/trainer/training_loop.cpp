#include "src/trainer/training_loop.hpp"

#include <ranges>

#include "src/support/require.hpp"
#include "src/trainer/trainer_options.hpp"

namespace lockstep {
namespace {

BatchResult validate_on(Coordinator& replicas, const TrainerOptions& options) {
  const Profiler::Scope timed(replicas.options().profiler, "validation");
  const std::int64_t count = options.validation->batch_count(1);
  require_at_least("the validation data's batch_count", count, 0);
  std::vector<Batch> batches(count);
  for (std::int64_t i = 0; i < std::ssize(batches); ++i) {
    batches[i] = options.validation->batch(1, i);
  }
  BatchResult result = replicas.evaluate(std::move(batches), options.validated_weights);
  require(result.sample_size > 0, "the validation data has no samples: its sample_size is {}",
          result.sample_size);
  return result;
}

/// The monitored value, with the sign that makes lower better.
double score_of(const BatchResult& result, const Monitor& monitor) {
  const auto metric = result.metrics.find(monitor.metric);
  require(monitor.metric.empty() || metric != result.metrics.end(),
          "validation gave no metric named '{}' to monitor; its metrics are [{}]", monitor.metric,
          fmt::join(std::views::keys(result.metrics), ", "));
  const double value = monitor.metric.empty() ? result.mean_loss() : metric->second;
  return monitor.maximize ? -value : value;
}

}  // namespace

TrainingResult TrainingLoop::run() {
  start();
  std::optional<StopReason> reason;
  while (!(reason = reason_to_stop())) advance();
  return finish(*reason);
}

void TrainingLoop::start() {
  note_replicas();
  run_.replicas.reserve(std::max(options_.batches_per_update, options_.scaling.max_batches));
  if (!std::exchange(state_.training_started, true))
    run_.callbacks.each(&Callback::on_training_start);
  if (!reason_to_stop()) updates_.try_largest_batch();
  if (options_.validate_first && state_.update == 0 && state_.validated_update < 0) {
    if (validate(/*scheduled=*/true)) save();
  }
}

/// One update, and all that is due around it.
void TrainingLoop::advance() {
  note_replicas();
  const std::int64_t epoch = state_.next.epoch;
  if (state_.next.batch == 0) run_.callbacks.each(&Callback::on_epoch_start, epoch);
  train_one_update();
  const bool among_best = due(options_.valid_interval_updates, options_.valid_interval_epochs) &&
                          validate(/*scheduled=*/true);
  if (state_.next.batch == 0) {
    finish_updates();
    run_.callbacks.each(&Callback::on_epoch_end, epoch);
  }

  if (run_.limit_at(state_.update, state_.next)) return;
  if (among_best || due(options_.save_interval_updates, options_.save_interval_epochs)) save();
  const bool grows = run_.replicas.can_grow();
  if (grows || checkpointer_.snapshot_is_due()) {
    finish_updates();
    checkpointer_.take_snapshot();
  }
  if (grows) checkpointer_.restart_replicas();
  checkpointer_.store().poll();
}

TrainingResult TrainingLoop::finish(StopReason reason) {
  finish_updates();
  if (reason != StopReason::callback && state_.validated_update != state_.update)
    validate(/*scheduled=*/false);
  if (state_.unsaved) save();
  checkpointer_.store().wait();

  TrainingResult result{reason, state_.update, state_.skipped_batches};
  for (const std::int64_t update : state_.best_updates()) {
    const std::filesystem::path path = checkpointer_.store().path_of(update);
    if (exists(path)) result.best_checkpoints.push_back(path);
  }
  run_.callbacks.each(&Callback::on_finish, result);
  return result;
}

void TrainingLoop::train_one_update() {
  const std::int64_t update = state_.update + 1;
  const std::int64_t epoch = run_.epoch(state_.next);
  const UpdateScale scale =
      run_.scaled_progress
          ? run_.scaled_progress->begin_update(update, updates_.batch_count(update, state_.next))
          : UpdateScale{};
  const UpdateRunner::Update& begun =
      updates_.begin(update, state_.next, run_.scheduler.factors(epoch, scale.lr_factor));
  state_.update = update;
  state_.next = begun.next;
  state_.unsaved = true;
  furthest_update_ = std::max(furthest_update_, update);
  run_.scheduler.note_update(begun.applied_steps, scale.updates,
                             scale.per_batch * static_cast<double>(begun.batches.size()));
  report_updates(/*wait=*/false);
}

void TrainingLoop::report_updates(bool wait) {
  while (const std::optional<UpdateRunner::Update> ended = updates_.take_ended(wait)) {
    state_.skipped_batches += ended->skipped_batches;
    const auto scaling = run_.scaled_progress ? std::optional(note_scaling(*ended)) : std::nullopt;
    for (const StepReport& step : ended->reports) run_.report(step);
    run_.report(UpdateReport{ended->reports.front(), ended->seconds,
                             run_.fraction_done(ended->number, ended->next), scaling});
    // An update that is replayed has had its choice.
    if (!run_.scaled_progress || ended->number < furthest_update_) continue;
    if (const auto choice = run_.batch_sizes.choose(ended->number, run_.scaled_progress->noise()))
      run_.report(*choice);
  }
}

ScalingReport TrainingLoop::note_scaling(const UpdateRunner::Update& update) {
  const auto batches = static_cast<int>(update.batches.size());
  const auto samples = static_cast<double>(update.reports.front().batches.sample_size);
  const Workload workload{static_cast<int>(known_replicas_.size()), batches,
                          samples / std::max(batches, 1)};
  run_.batch_sizes.note({workload, update.seconds, update.result.sync_seconds});
  return run_.scaled_progress->end_update(batches, update.result);
}

/// Returns whether this update's checkpoint is one of the best, and so must be saved.
bool TrainingLoop::validate(bool scheduled) {
  if (options_.validation == nullptr) return false;
  finish_updates();
  run_.callbacks.each(&Callback::on_validation_start, state_.update);
  ValidationReport report{state_.update, validate_on(run_.replicas, options_)};
  run_.callbacks.each(&Callback::on_validation_metrics, state_.update,
                      std::ref(report.batches.metrics));
  const double score = score_of(report.batches, options_.monitor);
  report.best = state_.note_validation(score, options_.monitor.min_delta, scheduled);
  if (scheduled) run_.scheduler.note_validation(score);
  const std::int64_t epoch = state_.next.epoch - (state_.next.batch == 0 ? 1 : 0);
  if (options_.patience_after_epochs > 0 && epoch <= options_.patience_after_epochs)
    state_.validations_without_gain = 0;
  state_.unsaved = true;
  run_.report(report);
  return state_.rank_among_best(score, options_.keep_best);
}

void TrainingLoop::save() {
  finish_updates();
  checkpointer_.save();
}

/// They are new after a restart, after growing, and after a callback has resized the pool.
void TrainingLoop::note_replicas() {
  std::vector<ReplicaInfo> now = run_.replicas.replicas();
  if (!known_replicas_.empty() && known_replicas_[0].pid == now[0].pid) return;
  // The time so far is that of the machines which had these ranks until now.
  const Profiler* profiler = run_.replicas.options().profiler;
  if (profiler != nullptr && run_.replicas.options().cluster && !known_replicas_.empty()) {
    run_.report.log_times(state_.update, *profiler);
  }
  known_replicas_ = std::move(now);
  check_sync(options_, run_.replicas);
  run_.batch_sizes.note_new_replicas();
  run_.report(known_replicas_);
}

std::optional<StopReason> TrainingLoop::reason_to_stop() {
  if (const auto limit = run_.limit_at(state_.update, state_.next)) return limit;
  if (run_.is_out_of_patience(state_)) return StopReason::patience;
  // A wish from before a recovery must not end the run at the snapshot's update.
  stop_wanted_ = stop_wanted_ || run_.callbacks.any_wants_to_stop();
  if (stop_wanted_ && state_.update >= furthest_update_) return StopReason::callback;
  return std::nullopt;
}

bool TrainingLoop::due(std::int64_t updates, std::int64_t epochs) const {
  const auto [epoch, batch] = state_.next;
  return (updates > 0 && state_.update % updates == 0) ||
         (epochs > 0 && batch == 0 && (epoch - 1) % epochs == 0);
}

}  // namespace lockstep

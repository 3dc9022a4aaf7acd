#include "lockstep/trainer.hpp"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "src/checkpoint/checkpoint_store.hpp"
#include "src/checkpoint/experiment.hpp"
#include "src/reporting/callbacks.hpp"
#include "src/support/require.hpp"
#include "src/trainer/divergence.hpp"
#include "src/trainer/pace.hpp"
#include "src/trainer/scheduler.hpp"
#include "src/trainer/trainer_options.hpp"
#include "src/trainer/update_runner.hpp"
#include "src/trainer/validation.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

double ratio(double part, std::int64_t whole) {
  return whole > 0 ? part / static_cast<double>(whole) : 0;
}

}  // namespace

class Trainer::Impl {
 public:
  Impl(Coordinator& replicas, DataSource& data, TrainerOptions options)
      : replicas_(replicas),
        data_(data),
        options_(checked(std::move(options), replicas)),
        scheduler_(options_),
        callbacks_(options_.callbacks, replicas.options().profiler),
        report_(options_, replicas.options(), callbacks_),
        pace_(replicas.options().measure_noise ? scaled_pace(options_, data, report_)
                                               : plain_pace(options_.batches_per_update, data)),
        updater_(replicas, data, options_, report_,
                 {[this](std::int64_t update) { return pace_->batches_in(update); },
                  [this](std::int64_t update, DataPosition next) {
                    return limit_at(update, next).has_value();
                  }}),
        store_(options_.directory, options_.keep_last,
               {[this](const CheckpointReport& saved) {
                  log().write("checkpoint",
                              {{"update", saved.update}, {"path", saved.path.string()}});
                },
                [this](const CheckpointReport& saved) {
                  callbacks_.each(&Callback::on_saved, saved);
                }}) {}

  EventLog& log() { return report_.log(); }
  Scheduler& scheduler() { return scheduler_; }

  TrainingResult run(Trainer& trainer) {
    // After a failure the replicas may be an update ahead of the position in the data.
    require(!std::exchange(has_run_, true), "a Trainer runs once; make a new one to resume");
    TrainingResult result;
    try {
      callbacks_.start_up(trainer, replicas_);
      result = train_through_losses();
    } catch (...) {
      wind_up_after_error();
      throw;
    }
    if (const std::exception_ptr error = callbacks_.shut_down()) std::rethrow_exception(error);
    return result;
  }

 private:
  /// What the run goes back to when it loses a replica.
  struct Snapshot {
    std::shared_ptr<const Checkpoint> state;
    std::int64_t update = 0;
    Clock::time_point time;
    bool unsaved = false;
    bool training_started = false;
  };

  /// The error that ended the run is the one to tell, so any further one is dropped.
  void wind_up_after_error() {
    try {
      store_.wait();  // The caller may let the error end the process, and the write with it.
    } catch (...) {   // NOLINT(bugprone-empty-catch)
    }
    callbacks_.shut_down();
  }

  TrainingResult train_through_losses() {
    const bool resumes = find_starting_point();
    for (bool lost = false;; lost = true) {
      try {
        if (lost) {
          replicas_.restart(*snapshot_.state);
          rewind();
        } else if (resumes) {
          replicas_.load_checkpoint(*snapshot_.state);
        }
        return train();
      } catch (const ReplicaLost& loss) {
        count_restart(loss);
      }
    }
  }

  /// Sets the first snapshot, and returns whether that comes from a checkpoint.
  bool find_starting_point() {
    if (options_.warm_start && checkpoints_in(options_.directory).empty())
      warm_start(*options_.warm_start);
    take_snapshot();
    std::optional<CheckpointStore::Newest> saved = store_.read_newest();
    if (!saved) {
      store_.tidy_up({});
      pace_->start();
      return false;
    }
    resume_from(std::move(*saved));
    return true;
  }

  void resume_from(CheckpointStore::Newest saved) {
    const auto state = std::make_shared<Checkpoint>(std::move(saved.checkpoint));
    const std::string change = experiment_change(*state, *snapshot_.state);
    require(change.empty(),
            "cannot resume from {}: {}; change it back, or train into another directory",
            saved.path.string(), change);
    const std::string unclaimed = callbacks_.unclaimed_in(*state);
    require(unclaimed.empty(),
            "cannot resume from {}: it has the state of {}, and no callback has that name()",
            saved.path.string(), unclaimed);
    store_.tidy_up(saved.path);

    const std::string platform = platform_change(*state, *snapshot_.state);
    snapshot_.state = state;
    rewind();
    snapshot_.update = progress_.update;
    const ResumeReport report{saved.path, progress_.update, platform, saved.damage};
    pace_->resume(*state, report);
    report_(report);
    // A recovery does not repeat `on_resume`, so what that has done becomes part of the snapshot.
    pace_->save(*state);
    scheduler_.save(*state);
    callbacks_.save(*state);
  }

  void warm_start(const WarmStart& from) {
    const Checkpoint source = read_checkpoint(from.checkpoint);
    try {
      replicas_.set_model_state(source.model);
      if (from.with_optimizer) replicas_.set_optimizer_state(source.optimizer);
    } catch (const UsageError& error) {
      throw UsageError(
          fmt::format("cannot start from {}: {}", from.checkpoint.string(), error.what()));
    }
  }

  /// From the snapshot, which the replicas hold, to the end.
  TrainingResult train() {
    note_replicas();
    replicas_.reserve(std::max(options_.batches_per_update, options_.scaling.max_batches));
    if (!std::exchange(training_started_, true)) callbacks_.each(&Callback::on_training_start);
    if (!reason_to_stop()) updater_.try_largest_batch();
    if (options_.validate_first && progress_.update == 0 && progress_.validated_update < 0) {
      if (validate(true)) save();
    }

    std::optional<StopReason> reason;
    while (!(reason = reason_to_stop())) advance();
    finish_updates();

    if (reason != StopReason::callback && progress_.validated_update != progress_.update) {
      validate(false);
    }
    if (unsaved_) save();
    store_.wait();
    TrainingResult result{*reason, progress_.update, progress_.skipped_batches, best_checkpoints()};
    callbacks_.each(&Callback::on_finish, result);
    return result;
  }

  /// One update, and all that is due around it.
  void advance() {
    note_replicas();
    const std::int64_t epoch = progress_.next.epoch;
    if (progress_.next.batch == 0) callbacks_.each(&Callback::on_epoch_start, epoch);
    train_one_update();
    const bool among_best =
        due(options_.valid_interval_updates, options_.valid_interval_epochs) && validate(true);
    if (progress_.next.batch == 0) {
      finish_updates();
      callbacks_.each(&Callback::on_epoch_end, epoch);
    }

    if (limit_at(progress_.update, progress_.next)) return;
    if (among_best || due(options_.save_interval_updates, options_.save_interval_epochs)) save();
    if (Clock::now() - snapshot_.time >= options_.snapshot_interval) take_snapshot();
    store_.poll();
  }

  void train_one_update() {
    const std::int64_t epoch = pace_->epoch(progress_.next);
    const Pace::Stride stride = pace_->stride(progress_.update + 1, progress_.next);
    const UpdateRunner::Begun begun = updater_.begin(progress_.update + 1, progress_.next,
                                                     scheduler_.factors(epoch, stride.lr_factor));
    furthest_update_ = std::max(furthest_update_, ++progress_.update);
    progress_.next = begun.next;
    scheduler_.note_update(begun.applied, stride.updates,
                           stride.a_batch * static_cast<double>(begun.batches));
    unsaved_ = true;
    report_updates(/*wait=*/false);
  }

  /// Asynchronous updates run on after they are begun, and the state is whole only without any.
  void finish_updates() { report_updates(/*wait=*/true); }

  void report_updates(bool wait) {
    while (const std::optional<UpdateRunner::Ended> ended = updater_.take_ended(wait)) {
      progress_.skipped_batches += ended->skipped_batches;
      const std::optional<ScalingReport> scaling = pace_->note(*ended);
      for (const StepReport& step : ended->steps) report_(step);
      const StepReport& first = ended->steps.front();
      report_(
          UpdateReport{first, ended->seconds, fraction_done(first.update, ended->next), scaling});
      if (first.update == furthest_update_) pace_->choose(first.update);
    }
  }

  /// Returns whether this update's checkpoint is one of the best, and so must be saved.
  bool validate(bool scheduled) {
    if (options_.validation == nullptr) return false;
    finish_updates();
    callbacks_.each(&Callback::on_validation_start, progress_.update);
    ValidationReport report{progress_.update, validate_on(replicas_, options_)};
    callbacks_.each(&Callback::on_validation_metrics, progress_.update,
                    std::ref(report.batches.metrics));
    const double score = score_of(report.batches, options_.monitor);
    report.best = progress_.note_validation(score, options_.monitor.min_delta, scheduled);
    if (scheduled) scheduler_.note_validation(score);
    unsaved_ = true;
    report_(report);
    return progress_.rank_among_best(score, options_.keep_best);
  }

  /// Which of `max_updates` and `max_epochs` the run has met after `update`, if any.
  [[nodiscard]] std::optional<StopReason> limit_at(std::int64_t update, DataPosition next) const {
    if (options_.max_updates > 0 && update >= options_.max_updates) return StopReason::max_updates;
    if (options_.max_epochs > 0 && pace_->epoch(next) > options_.max_epochs)
      return StopReason::max_epochs;
    return std::nullopt;
  }

  [[nodiscard]] std::optional<StopReason> reason_to_stop() {
    if (const auto limit = limit_at(progress_.update, progress_.next)) return limit;
    if (options_.patience > 0 && progress_.validations_without_gain >= options_.patience) {
      return StopReason::patience;
    }
    // A wish from before a recovery must not end the run at the snapshot's update.
    stop_wanted_ = stop_wanted_ || callbacks_.any_wants_to_stop();
    if (stop_wanted_ && progress_.update >= furthest_update_) return StopReason::callback;
    return std::nullopt;
  }

  [[nodiscard]] bool due(std::int64_t updates, std::int64_t epochs) const {
    const auto [epoch, batch] = progress_.next;
    return (updates > 0 && progress_.update % updates == 0) ||
           (epochs > 0 && batch == 0 && (epoch - 1) % epochs == 0);
  }

  double fraction_done(std::int64_t update, DataPosition next) {
    const double epochs = options_.max_epochs > 0 ? pace_->epochs_done(next) : 0;
    const double updates = ratio(static_cast<double>(update), options_.max_updates);
    return std::min(1.0, std::max(ratio(epochs, options_.max_epochs), updates));
  }

  [[nodiscard]] std::vector<fs::path> best_checkpoints() const {
    std::vector<fs::path> paths;
    for (const std::int64_t update : progress_.best_updates()) {
      if (fs::exists(store_.path_of(update))) paths.push_back(store_.path_of(update));
    }
    return paths;
  }

  /// They are new after a restart, and after a callback has resized the pool.
  void note_replicas() {
    const std::vector<ReplicaInfo> replicas = replicas_.replicas();
    if (std::exchange(first_pid_, replicas[0].pid) == replicas[0].pid) return;
    check_sync(options_, replicas_);
    pace_->note_new_replicas(static_cast<int>(replicas.size()));
    report_(replicas);
  }

  /// Restarts are in a row until there is a snapshot past the update that the first one cut short.
  void count_restart(const ReplicaLost& loss) {
    const std::int64_t update = updater_.oldest_underway().value_or(progress_.update + 1);
    if (snapshot_.update >= first_lost_update_) restarts_ = 0;
    if (restarts_ == 0) first_lost_update_ = update;
    if (restarts_++ >= options_.max_restarts) {
      store_.wait();
      if (snapshot_.unsaved) write_snapshot();
      store_.wait();
      throw Error(fmt::format("{}; giving up at update {}, after {} restarts in a row", loss.what(),
                              update, options_.max_restarts));
    }
    report_(RecoveryReport{loss.rank(), loss.what(), update, snapshot_.update});
  }

  /// The old snapshot stands until the new one is whole.
  void take_snapshot() {
    finish_updates();
    const Profiler::Scope timed(replicas_.options().profiler, "snapshot");
    Checkpoint checkpoint = replicas_.save_checkpoint();
    require_finite(progress_.update, checkpoint, replicas_.options());
    checkpoint.sections["settings"] = settings_of(options_, data_);
    progress_.save(checkpoint);
    pace_->save(checkpoint);
    scheduler_.save(checkpoint);
    callbacks_.save(checkpoint);
    snapshot_ = {std::make_shared<const Checkpoint>(std::move(checkpoint)), progress_.update,
                 Clock::now(), unsaved_, training_started_};
    ::malloc_trim(0);  // Or the heap would keep the old one's pages.
  }

  void rewind() {
    updater_.forget_updates();
    progress_ = TrainerState::from(*snapshot_.state);
    pace_->load(*snapshot_.state);
    scheduler_.load(*snapshot_.state);
    callbacks_.load(*snapshot_.state);
    unsaved_ = snapshot_.unsaved;
    training_started_ = snapshot_.training_started;
  }

  void save() {
    finish_updates();
    store_.wait();  // So that no more than two copies of the state are held.
    callbacks_.each(&Callback::on_save, progress_.update);
    take_snapshot();
    write_snapshot();
  }

  void write_snapshot() {
    store_.save(snapshot_.state, snapshot_.update,
                TrainerState::from(*snapshot_.state).best_updates());
    unsaved_ = snapshot_.unsaved = false;
  }

  Coordinator& replicas_;
  DataSource& data_;
  TrainerOptions options_;
  Scheduler scheduler_;
  Callbacks callbacks_;
  Reporter report_;
  std::unique_ptr<Pace> pace_;
  UpdateRunner updater_;
  CheckpointStore store_;
  bool has_run_ = false;
  int first_pid_ = 0;

  TrainerState progress_;
  bool unsaved_ = false;
  bool training_started_ = false;

  Snapshot snapshot_;
  std::int64_t furthest_update_ = 0;
  bool stop_wanted_ = false;
  int restarts_ = 0;
  std::int64_t first_lost_update_ = 0;
};

Trainer::Trainer(Coordinator& replicas, DataSource& data, TrainerOptions options)
    : impl_(std::make_unique<Impl>(replicas, data, std::move(options))) {}

Trainer::~Trainer() = default;

std::vector<fs::path> Trainer::checkpoints_in(const fs::path& directory) {
  return CheckpointStore::list(directory);
}

void Trainer::log(std::string_view event, const Fields& fields) {
  impl_->log().write(event, fields);
}

void Trainer::step_schedule(const std::string& group) { impl_->scheduler().step_by_hand(group); }

TrainingResult Trainer::run() { return impl_->run(*this); }

}  // namespace lockstep

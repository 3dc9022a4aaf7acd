#include <fmt/core.h>

#include <csignal>
#include <optional>
#include <utility>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/train/run_writer.hpp"
#include "apps/cli/train/stop_signals.hpp"
#include "apps/cli/train/translation_metrics.hpp"
#include "apps/text/printable.hpp"
#include "apps/watch/gpu_advice.hpp"
#include "apps/watch/tensorboard.hpp"
#include "apps/watch/translation_progress.hpp"

namespace lockstep::cli {
namespace {

/// Only a new run gets it, since one that resumes cannot change these flags.
void advise_once(const TrainFlags& options, const TrainInputs& inputs,
                 const Coordinator& replicas) {
  static bool advised = false;
  const std::vector<ReplicaInfo> all = replicas.replicas();
  if (all.front().device == "CPU" || std::exchange(advised, true)) return;
  if (!Trainer::checkpoints_in(inputs.run.path()).empty()) return;
  for (const std::string& note :
       watch::gpu_advice({replicas.options().precision, *options.max_tokens,
                          *options.batches_per_update, static_cast<int>(all.size())})) {
    fmt::print(stderr, "note: {}\n", note);
  }
}

/// A limit can end a run before its last stage, which would else pass unnoticed.
class StageWatch final : public Callback {
 public:
  explicit StageWatch(std::int64_t last_begins) : last_begins_(last_begins) {}

  void on_update(const UpdateReport& report) override { epoch_ = report.epoch; }
  void warn_if_unreached() const {
    if (epoch_ == 0 || epoch_ >= last_begins_) return;
    fmt::print(stderr,
               "warning: the run has ended in epoch {}, and its last stage begins in epoch {}\n",
               epoch_, last_begins_);
  }

 private:
  std::int64_t last_begins_;
  std::int64_t epoch_ = 0;
};

/// The library's refusal to resume knows nothing of this program's flags.
TrainingResult run_with_hint(Trainer& trainer, const TrainFlags& options) try {
  return trainer.run();
} catch (const ExperimentChanged& error) {
  throw UsageError(fmt::format("{} (--allow-change {})", error.what(),
                               *options.allow_change
                                   ? "cannot change this"
                                   : "permits a new learning rate, dropout or training data"));
}

TrainingResult run(const TrainFlags& options, const TrainInputs& inputs, StopSignals& signals,
                   const std::shared_ptr<Cluster>& cluster) {
  nmt::CorpusBatches batches = inputs.batches(options);
  TrainerOptions plan = inputs.plan(options, batches);
  std::optional<nmt::CorpusBatches> validation;
  if (!inputs.validation.empty()) {
    plan.validation = &validation.emplace(std::span(&inputs.validation.front().tokens, 1),
                                          validation_batching(options));
  }

  // Unasked, the replicas are timed only where that holds none of them up.
  Profiler profiler(/*times_gpus=*/*options.profile);
  CoordinatorOptions pool = coordinator_options(options);
  pool.cluster = cluster;
  if (*options.profile || *options.sync != "async") pool.profiler = &profiler;
  Coordinator replicas = inputs.start_replicas(pool);
  advise_once(options, inputs, replicas);

  const std::unique_ptr<Callback> progress = watch::translation_progress(*options.log_interval);
  watch::TensorBoard board(inputs.run.path() / "tensorboard");
  TranslationMetrics scores(options, inputs);
  RunWriter writer(options, inputs);
  StageWatch stages(options.epochs_before_last_stage() + 1);
  plan.callbacks = {&signals, progress.get(), &board, &scores, &writer, &stages};
  Trainer trainer(replicas, batches, std::move(plan));
  TrainingResult result = run_with_hint(trainer, options);
  if (result.reason != StopReason::callback) stages.warn_if_unreached();
  if (*options.profile) {
    fmt::print(stderr, "{}", profiler.summary());
    profiler.write_trace(inputs.run.path() / "trace.json");
  }
  return result;
}

/// Says so if the run is not bitwise reproducible on any number of replicas.
void note_caveats(const TrainFlags& options) {
  const auto note = [](const std::string& words) {
    fmt::print(stderr, "note: {}\n", text::printable(words));
  };
  if (*options.reduction == Reduction::fast)
    note("with --reduction fast, the same command can end in other weights");
  if (*options.adaptive_batch && options.replay->empty()) {
    note("the batch sizes follow the timing; to repeat this run, add --replay-batch-sizes " +
         (std::filesystem::path(*options.out) / "batch-sizes.jsonl").string());
  }
  if (*options.sync == "async") {
    note("with --sync async, the same command can end in other weights");
  } else if (*options.sync != "allreduce" || *options.compress != Compression::none) {
    note(fmt::format("with {}, the weights depend on the number of replicas",
                     *options.sync == "allreduce" ? "--compress" : "--sync " + *options.sync));
  }
}

/// A gradient that comes late acts like more momentum, which a recipe has not been tuned for.
void warn_of_late_gradients(const TrainFlags& options) {
  if (*options.sync == "async" && *options.max_staleness > 0) {
    fmt::print(stderr,
               "warning: --sync async does not correct for stale updates, and learns far less than "
               "allreduce on the same recipe; lower --lr, --adam-beta1 and --max-staleness\n");
  }
  if (*options.compress == Compression::top_k && options.optimizer->starts_with("adam") &&
      *options.adam_beta1 > 0.5) {
    fmt::print(stderr,
               "warning: --compress topk holds most of each gradient back, and can learn far less "
               "with Adam's momentum; try --adam-beta1 0\n");
  }
}

/// A launcher signals all its tasks, and the first cannot save without the others' replicas. So
/// they leave the stopping to it.
int assist(const TrainFlags& options, const ClusterOptions& machines) {
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  CoordinatorOptions machine;
  options.machine.apply(machine);
  join_cluster(machines, machine);
  return 0;
}

}  // namespace

int train(Arguments arguments) {
  TrainFlags options;
  if (!options.flags.parse(arguments)) return 0;
  check_together(options);
  shape_of(options);
  replica_program();  // If it is missing, that should show before the text is read.
  options.machine.check_cpu_isa();
  const ClusterOptions machines = options.cluster.options(*options.out, *options.machine.timeout);
  if (options.cluster.wanted() && launched_task().index > 0) return assist(options, machines);

  StopSignals signals;
  std::shared_ptr<Cluster> cluster;
  // The other machines join before the text is read, which may fail or take longer than they wait.
  const std::function<void()> listen = [&] { cluster = std::make_shared<Cluster>(machines); };
  const TrainInputs inputs =
      TrainInputs::load(options, Access::write, options.cluster.wanted() ? listen : nullptr);
  options.cluster.warn_of_idle_nodes();
  note_caveats(options);
  warn_of_late_gradients(options);
  for (const TrainInputs::Validation& set : inputs.validation) {
    if (*options.valid_beam > 0) options.valid_scoring.check_against(set.text[1].lines);
  }

  const auto [reason, updates, skipped_batches, best_checkpoints] =
      retry_start_up(*options.max_restarts, [&] { return run(options, inputs, signals, cluster); });
  if (skipped_batches > 0) {
    fmt::print(
        stderr,
        "note: batches skipped for lack of memory: {}; the same command can end in other weights\n",
        text::with_commas(skipped_batches));
  }
  if (reason == StopReason::callback) {
    fmt::print(stderr, "stopped after update {}; the same command resumes\n", updates);
    return StopSignals::exit_code();
  }
  fmt::print(stderr, "{} after update {}; the model is in {}\n",
             reason == StopReason::patience ? "out of patience" : "done", updates,
             text::printable((inputs.run.path() / "model").string()));
  return 0;
}

}  // namespace lockstep::cli

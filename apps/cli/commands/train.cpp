#include <fmt/core.h>

#include <optional>
#include <utility>

#include "apps/cli/train/run_writer.hpp"
#include "apps/cli/train/stop_signals.hpp"
#include "apps/cli/train/translation_metrics.hpp"
#include "apps/watch/gpu_advice.hpp"
#include "apps/watch/progress_display.hpp"
#include "apps/watch/tensorboard.hpp"

namespace lockstep::cli {
namespace {

/// Only a new run gets it, since one that resumes cannot change these flags.
void advise_once(const TrainOptions& options, const TrainInputs& inputs,
                 const Coordinator& replicas) {
  static bool advised = false;
  const std::vector<ReplicaInfo> all = replicas.replicas();
  if (all.front().device == "CPU" || std::exchange(advised, true)) return;
  if (!Trainer::checkpoints_in(inputs.run.path()).empty()) return;
  for (const std::string& note :
       watch::gpu_advice({replicas.options().precision, options.max_tokens,
                          options.batches_per_update, static_cast<int>(all.size())})) {
    fmt::print(stderr, "note: {}\n", note);
  }
}

TrainingResult run(const TrainOptions& options, const TrainInputs& inputs, StopSignals& signals) {
  nmt::CorpusBatches batches(inputs.corpora, options.max_tokens, options.seed);
  TrainerOptions plan = options.trainer_options(batches, inputs.model.config.width);
  plan.settings.merge(inputs.fingerprints());
  std::optional<nmt::CorpusBatches> validation;
  if (inputs.validation) {
    plan.validation = &validation.emplace(std::span(&inputs.validation->tokens, 1),
                                          options.max_tokens, std::nullopt);
  }

  // Unasked, the replicas are timed only where that holds none of them up.
  Profiler profiler(/*times_gpus=*/options.profile);
  CoordinatorOptions pool = options.coordinator_options();
  if (options.profile || !std::holds_alternative<Asynchronous>(pool.sync))
    pool.profiler = &profiler;
  Coordinator replicas({model_name, inputs.model.config.to_json()}, pool);
  advise_once(options, inputs, replicas);
  if (!inputs.model.weights.empty()) replicas.set_model_state(inputs.model.weights);

  watch::ProgressDisplay progress(options.log_interval);
  watch::TensorBoard board(inputs.run.path() / "tensorboard");
  TranslationMetrics scores(options, inputs);
  RunWriter writer(options, inputs, profiler);
  plan.callbacks = {&signals, &progress, &board, &scores, &writer};
  TrainingResult result = Trainer(replicas, batches, std::move(plan)).run();
  if (options.profile) {
    fmt::print(stderr, "{}", profiler.summary());
    profiler.write_trace(inputs.run.path() / "trace.json");
  }
  return result;
}

/// The trainer recovers from a lost replica by itself, once it has its first snapshot.
TrainingResult run_past_start_up(const TrainOptions& options, const TrainInputs& inputs,
                                 StopSignals& signals) {
  for (int restarts = 0;; ++restarts) {
    try {
      return run(options, inputs, signals);
    } catch (const ReplicaLost& loss) {
      if (restarts == options.max_restarts) throw;
      fmt::print(stderr, "warning: {}; starting again\n", loss.what());
    }
  }
}

}  // namespace

int train(Arguments arguments) {
  const std::optional<TrainOptions> options = TrainOptions::parse(arguments);
  if (!options) return 0;
  StopSignals signals;
  const TrainInputs inputs = TrainInputs::load(*options);
  if (options->reduction == "fast") {
    fmt::print(stderr, "note: with --reduction fast, the same command can end in other weights\n");
  }
  if (options->scaling.adaptive && options->scaling.replay.empty()) {
    fmt::print(stderr,
               "note: the batch sizes follow the timing; to repeat this run, add "
               "--replay-batch-sizes {}\n",
               (inputs.run.path() / "batch-sizes.jsonl").string());
  }
  if (const std::string caveat = options->sync.caveat(); !caveat.empty()) {
    fmt::print(stderr, "note: {}\n", caveat);
  }

  const auto [reason, updates, skipped_batches, best_checkpoints] =
      run_past_start_up(*options, inputs, signals);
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
             (inputs.run.path() / "model").string());
  return 0;
}

}  // namespace lockstep::cli

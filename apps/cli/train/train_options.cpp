#include "apps/cli/train/train_options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

namespace lockstep::cli {
namespace {

/// The length of a run that is given none.
constexpr int default_epochs = 20;

void declare(Flags& flags, TrainOptions& o) {
  const Bounds any = Bounds::at_least(0);
  const Bounds positive = Bounds::at_least(1);

  flags.config_file();
  flags.section("Data");
  o.data.declare(flags);
  flags.required("out", o.out, "DIR", "The run directory; a run that is there already resumes");

  flags.section("Model");
  flags.text("init-from", o.init_from, "DIR",
             "Fine-tune this model, of ours or in Transformers' Marian layout");
  flags.choice("arch", o.arch, {"tiny", "small", "base", "big"}, "The Transformer's size");
  flags.number("vocab-size", o.vocab_size, Bounds::between(4, 1'000'000),
               "The most BPE pieces to learn, for both languages together");
  flags.text("spm-model", o.spm_model, "FILE", "A SentencePiece model to use instead");
  flags.displaces("init-from", {"arch", "vocab-size", "spm-model"});
  flags.displaces("vocab-size", {"spm-model"});
  flags.displaces("spm-model", {"vocab-size"});
  flags.number("dropout", o.dropout, Bounds::fraction(), "On embeddings and sublayer outputs");
  flags.number("attention-dropout", o.attention_dropout, Bounds::fraction(),
               "On attention's weights");
  flags.number("activation-dropout", o.activation_dropout, Bounds::fraction(),
               "Within the feed-forward layers");
  flags.number("label-smoothing", o.label_smoothing, Bounds::fraction(),
               "The probability that is spread over all pieces");

  flags.section("Numerics");
  o.numerics.declare(flags);
  flags.choice("reduction", o.reduction, {"ordered", "fast"},
               "How gradients are added; fast gives up the same bits");
  flags.number("fp16-init-scale", o.fp16_init_scale, Bounds::at_least(1),
               "The first loss scale, which each overflow halves");
  flags.number("fp16-scale-window", o.fp16_scale_window, positive,
               "Updates without overflow after which it doubles");

  flags.section("Optimization");
  flags.number("max-tokens", o.max_tokens, Bounds::at_least(2),
               "The most tokens on either side of a batch");
  flags.number("batches-per-update", o.batches_per_update, positive, "Over all replicas together");
  flags.choice("optimizer", o.optimizer, {"adam", "adamw", "sgd", "nag"}, "nag is Nesterov's SGD");
  flags.number("lr", o.lr, Bounds::above_zero(), "The peak learning rate; for noam, its factor");
  flags.choice("lr-scheduler", o.lr_scheduler, {"constant", "inverse_sqrt", "noam", "cosine"},
               "After the warm-up");
  flags.number("warmup-updates", o.warmup_updates, any, "The rate rises linearly over these");
  flags.number("clip-norm", o.clip_norm, any, "The largest gradient norm, or 0 for no clipping");
  flags.number("weight-decay", o.weight_decay, any, "An L2 penalty, or decoupled for adamw");
  flags.number("momentum", o.momentum, Bounds::fraction(), "For sgd and nag");
  flags.number("adam-beta1", o.adam_beta1, Bounds::fraction(), "The decay of Adam's mean");
  flags.number("adam-beta2", o.adam_beta2, Bounds::fraction(), "The decay of Adam's variance");
  flags.number("adam-eps", o.adam_eps, Bounds::above_zero(), "Added to Adam's denominator");
  flags.number("ema-decay", o.ema_decay, Bounds::fraction(),
               "Validate and write a moving average of the weights, as with 0.999; 0 for none");
  flags.number("seed", o.seed, any, "For the weights, the data's order and dropout");

  flags.section("Validation");
  flags.choice("best-metric", o.best_metric, {"loss", "bleu", "chrf"},
               "For best/, --keep-best and --patience");
  flags.number("valid-beam", o.valid_beam, Bounds::between(0, 1000),
               "For BLEU and chrF, or 0 to translate nothing");
  o.valid_scoring.declare(flags, "valid-");

  flags.section("Another batch size than the recipe's");
  o.scaling.declare(flags);

  flags.section(fmt::format("Length (0 is no limit; with none at all, {} epochs)", default_epochs));
  flags.number("max-updates", o.max_updates, any, "Stop after this update");
  flags.number("max-epochs", o.max_epochs, any, "Stop after this epoch");
  flags.number("patience", o.patience, any,
               "Stop after this many validations without a better --best-metric");

  flags.section("Machine");
  o.machine.declare(flags);

  flags.section("Synchronization");
  o.sync.declare(flags);
  flags.number("bucket-mb", o.bucket_mb, Bounds::between(0, 1'000'000),
               "MiB to exchange at a time, or 0 for 32 on GPUs and 4 on the CPU");
  flags.number("comm-streams", o.comm_streams, Bounds::between(1, 8),
               "GPU streams that the buckets take turns on; it changes no bits");

  flags.section("Failure");
  flags.number("max-restarts", o.max_restarts, any, "Give up after so many lost replicas in a row");
  flags.number("snapshot-interval", o.snapshot_interval, any,
               "The most seconds of work that a lost replica costs");
  flags.choice("on-oom", o.on_oom, {"stop", "skip"},
               "For a batch that runs out of memory twice; skip gives up the same bits");

  flags.section("Output");
  flags.number("save-interval-updates", o.save_interval_updates, any,
               "Save this often, and after each epoch; 0 for the latter alone");
  flags.number("valid-interval-updates", o.valid_interval_updates, any, "The same, for validation");
  flags.number("keep-last", o.keep_last, any, "Checkpoints to keep, or 0 for all");
  flags.number("keep-best", o.keep_best, any, "Checkpoints of the best validations to keep too");
  flags.number("log-interval", o.log_interval, positive,
               "Updates between progress lines; a terminal gets a bar instead");
  flags.toggle("profile", o.profile,
               "Print where the time went, and write trace.json for Perfetto");
}

void check_together(const Flags& flags, const TrainOptions& o) {
  const auto refuse_if = [](bool wrong, const char* message) {
    if (wrong) throw UsageError(message);
  };
  refuse_if(
      (o.patience > 0 || o.keep_best > 0 || o.best_metric != "loss") && o.data.validation().empty(),
      "--patience, --keep-best and --best-metric need text to validate on");
  refuse_if(o.best_metric != "loss" && o.valid_beam == 0,
            "--best-metric bleu or chrf needs a --valid-beam of at least 1");
  for (const char* flag : {"arch", "vocab-size", "spm-model"}) {
    if (flags.given(flag) && !o.init_from.empty()) {
      throw UsageError(
          fmt::format("--{} has no effect with --init-from, whose model has its own", flag));
    }
  }
  refuse_if(flags.given("vocab-size") && flags.given("spm-model"),
            "--vocab-size and --spm-model exclude each other; the model has its own size");
  refuse_if((flags.given("fp16-init-scale") || flags.given("fp16-scale-window")) &&
                o.numerics.precision != "fp16",
            "only --precision fp16 has a loss scale");
  const bool adam = o.optimizer.starts_with("adam");
  refuse_if(adam && flags.given("momentum"),
            "--momentum has no effect without --optimizer sgd or nag");
  refuse_if(
      !adam && (flags.given("adam-beta1") || flags.given("adam-beta2") || flags.given("adam-eps")),
      "the --adam flags have no effect without --optimizer adam or adamw");
  refuse_if(o.optimizer == "nag" && o.momentum == 0, "--optimizer nag needs a --momentum above 0");
  refuse_if(o.lr_scheduler == "cosine" && o.max_updates == 0 && o.max_epochs == 0,
            "--lr-scheduler cosine needs --max-updates or --max-epochs");
  refuse_if(
      o.lr_scheduler == "cosine" && o.scaling.scales(o.batches_per_update) && o.max_epochs == 0,
      "with a scaled batch size, --lr-scheduler cosine needs --max-epochs: the schedule "
      "follows the progress, which runs ahead of --max-updates");
}

/// The config of a run that was copied or moved still names the old place.
void check_out(const Flags& flags, const TrainOptions& o) {
  namespace fs = std::filesystem;
  if (flags.typed("out")) return;
  const fs::path config = fs::absolute(flags.config_path());
  const fs::path home = config.parent_path();
  std::error_code absent;
  if (config.filename() == "config.yaml" && fs::exists(home / "metrics.jsonl") &&
      !fs::equivalent(home, o.out, absent)) {
    throw UsageError(fmt::format("{} belongs to the run in {}, but its out is {}; give --out",
                                 flags.config_path(), home.string(), o.out));
  }
}

std::int64_t last_update(const TrainOptions& o, DataSource& data) {
  if (o.max_epochs == 0) return o.max_updates;
  if (o.scaling.scales(o.batches_per_update)) {
    const int base = o.scaling.base_batches > 0 ? o.scaling.base_batches : o.batches_per_update;
    return updates_in_epochs(data, o.max_epochs, base);
  }
  std::int64_t updates = 0;
  for (std::int64_t epoch = 1; epoch <= o.max_epochs; ++epoch) {
    updates += (data.batch_count(epoch) + o.batches_per_update - 1) / o.batches_per_update;
    if (o.max_updates > 0 && updates >= o.max_updates) return o.max_updates;
  }
  return updates;
}

Optimizer optimizer_of(const TrainOptions& o) {
  if (o.optimizer == "adam")
    return Adam{o.lr, o.adam_beta1, o.adam_beta2, o.adam_eps, o.weight_decay};
  if (o.optimizer == "adamw")
    return AdamW{o.lr, o.adam_beta1, o.adam_beta2, o.adam_eps, o.weight_decay};
  return Sgd{o.lr, o.momentum, o.optimizer == "nag", o.weight_decay};
}

/// The flags that define the experiment, as far as the trainer does not know them.
Properties settings_of(const TrainOptions& o) {
  Properties all{{"--dropout", fmt::to_string(o.dropout)},
                 {"--label-smoothing", fmt::to_string(o.label_smoothing)},
                 {"--kernels", o.numerics.kernels},
                 {"--max-tokens", fmt::to_string(o.max_tokens)},
                 {"--lr-scheduler", o.lr_scheduler},
                 {"--warmup-updates", fmt::to_string(o.warmup_updates)}};
  if (o.init_from.empty()) {
    all["--arch"] = o.arch;
    all["--vocab-size"] = o.spm_model.empty() ? fmt::to_string(o.vocab_size) : "not used";
  }
  if (o.attention_dropout > 0) all["--attention-dropout"] = fmt::to_string(o.attention_dropout);
  if (o.activation_dropout > 0) all["--activation-dropout"] = fmt::to_string(o.activation_dropout);
  if (o.best_metric != "loss") {
    all["--valid-beam"] = fmt::to_string(o.valid_beam);
    all["--valid-tokenize"] = o.valid_scoring.tokenize;
    all["--valid-lowercase"] = fmt::to_string(o.valid_scoring.lowercase);
  }
  return all;
}

}  // namespace

std::optional<TrainOptions> TrainOptions::parse(Arguments arguments) {
  TrainOptions options;
  Flags flags(
      "train",
      "Train a translation model on parallel text. The same command again resumes the run,\n"
      "and ends in the same weights on any number of replicas.",
      "--source FILE --target FILE --out DIR [OPTION...]");
  declare(flags, options);
  if (!flags.parse(arguments)) return std::nullopt;
  // Without the default length, so that a limit which is added later is the only one.
  options.as_config = flags.to_config();
  if (options.max_updates == 0 && options.max_epochs == 0 && options.patience == 0) {
    options.max_epochs = default_epochs;
  }
  check_out(flags, options);
  options.data.check(flags);
  check_together(flags, options);
  options.sync.check(flags);
  options.scaling.check();
  return options;
}

nmt::ModelConfig TrainOptions::for_training(nmt::ModelConfig shape) const {
  shape.dropout = dropout;
  shape.attention_dropout = attention_dropout;
  shape.activation_dropout = activation_dropout;
  shape.label_smoothing = label_smoothing;
  shape.fused_kernels = numerics.fused();
  return shape;
}

CoordinatorOptions TrainOptions::coordinator_options() const {
  CoordinatorOptions options{
      .seed = seed,
      .optimizer = optimizer_of(*this),
      .clip_norm = clip_norm,
      .average_decay = ema_decay,
      .precision = numerics.precision_type(),
      .loss_scaling = {fp16_init_scale, fp16_scale_window},
      .reduction = reduction == "fast" ? Reduction::fast : Reduction::ordered,
      .measure_noise = scaling.any(),
      .max_replicas = std::max(batches_per_update, scaling.max_batches),
      .bucket_bytes = static_cast<std::size_t>(std::ceil(bucket_mb * (1 << 20))),
      .comm_streams = comm_streams};
  machine.apply(options);
  sync.apply(options);
  return options;
}

TrainerOptions TrainOptions::trainer_options(DataSource& batches, int width) const {
  TrainerOptions options{
      .directory = out,
      .batches_per_update = batches_per_update,
      .scaling = scaling.options(warmup_updates),
      .max_updates = max_updates,
      .max_epochs = max_epochs,
      .patience = patience,
      .validated_weights = weights(),
      .valid_interval_updates = valid_interval_updates,
      .save_interval_updates = save_interval_updates,
      .keep_last = keep_last,
      .keep_best = keep_best,
      .snapshot_interval = std::chrono::duration<double>(snapshot_interval),
      .max_restarts = max_restarts,
      .on_out_of_memory = on_oom == "skip" ? OnOutOfMemory::skip : OnOutOfMemory::stop,
      .settings = settings_of(*this)};
  if (best_metric != "loss") options.monitor = {.metric = best_metric, .maximize = true};
  if (lr_scheduler == "constant") {
    options.schedule = schedule::constant(warmup_updates);
  } else if (lr_scheduler == "inverse_sqrt") {
    options.schedule = schedule::inverse_sqrt(warmup_updates);
  } else if (lr_scheduler == "noam") {
    options.schedule = schedule::noam(width, warmup_updates);
  } else {
    const std::int64_t last = last_update(*this, batches);
    options.schedule = schedule::cosine(warmup_updates, last);
    options.settings["the cosine schedule's last update"] = fmt::to_string(last);
  }
  return options;
}

}  // namespace lockstep::cli

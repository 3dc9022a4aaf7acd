#include "apps/cli/train/train_options.hpp"

#include <fmt/core.h>
#include <unistd.h>

namespace lockstep::cli {
namespace {

Optimizer optimizer_of(const TrainFlags& o) {
  if (*o.optimizer == "adam")
    return Adam{*o.lr, *o.adam_beta1, *o.adam_beta2, *o.adam_eps, *o.weight_decay};
  if (*o.optimizer == "adamw")
    return AdamW{*o.lr, *o.adam_beta1, *o.adam_beta2, *o.adam_eps, *o.weight_decay};
  if (o.is_schedule_free()) {
    return ScheduleFreeAdamW{*o.lr,       *o.adam_beta1,   *o.adam_beta2,
                             *o.adam_eps, *o.weight_decay, *o.warmup_updates};
  }
  return Sgd{*o.lr, *o.momentum, *o.optimizer == "nag", *o.weight_decay};
}

Sync sync_of(const TrainFlags& o) {
  if (*o.sync == "local") return LocalSgd{*o.sync_freq};
  if (*o.sync == "gossip") return Gossip{*o.sync_freq, *o.gossip_graph, *o.gossip_async};
  if (*o.sync == "async") return Asynchronous{*o.max_staleness};
  return AllReduce{};
}

LrScaling scaling_rule_of(const TrainFlags& o) {
  using namespace lr_scaling;
  if (*o.lr_scaling == "legw") return legw(*o.warmup_updates);
  for (const LrScaling& rule : {adascale(), adamscale(), linear(), lr_scaling::sqrt(), none()}) {
    if (rule.name == *o.lr_scaling) return rule;
  }
  return {};  // For "auto", the trainer picks.
}

/// Epochs differ in their number of batches, so counting their updates means shuffling each one.
void announce_count(const TrainFlags& o, DataSource& data) {
  constexpr std::int64_t quick_batches = 2'000'000;
  constexpr std::int64_t most_epochs = 100'000;
  const std::int64_t batches = data.batch_count(1);
  std::int64_t epochs = o.epochs();
  if (*o.max_updates > 0 && !o.scales_batches()) {
    epochs = std::min(epochs, *o.max_updates / (1 + (batches - 1) / *o.batches_per_update));
  }
  if (epochs <= quick_batches / batches) return;
  if (epochs > most_epochs) {
    throw UsageError(fmt::format(
        "--max-epochs {} is too many for --lr-scheduler cosine, which counts the updates of each "
        "epoch; give at most {}, or --max-updates alone",
        o.epochs(), most_epochs));
  }
  fmt::print(stderr, "counting the updates of {} epochs, for --lr-scheduler cosine\n", epochs);
}

std::int64_t last_update(const TrainFlags& o, DataSource& data) {
  const int batches = *o.batches_per_update;
  if (o.epochs() == 0) return *o.max_updates;
  // Each epoch has an update at least.
  if (!o.scales_batches() && *o.max_updates > 0 && *o.max_updates <= o.epochs())
    return *o.max_updates;
  announce_count(o, data);
  if (o.scales_batches())
    return updates_in_epochs(data, o.epochs(), *o.base_batches > 0 ? *o.base_batches : batches);
  std::int64_t updates = 0;
  for (std::int64_t epoch = 1; epoch <= o.epochs(); ++epoch) {
    updates += (data.batch_count(epoch) + batches - 1) / batches;
    if (*o.max_updates > 0 && updates >= *o.max_updates) return *o.max_updates;
  }
  return updates;
}

/// What `--allow-change` covers, by the names that checkpoints have.
Words changeable_fields(const TrainFlags& o) {
  Words fields{"optimizer.lr", "optimizer.weight_decay", "clip_norm", "cosine.last_update"};
  const auto add = [&fields](const auto&... flags) {
    (fields.push_back("--" + flags.name()), ...);
  };
  add(o.lr_scheduler, o.warmup_updates, o.dropout, o.attention_dropout, o.activation_dropout,
      o.rdrop_alpha, o.teacher_weight, o.teacher_top_k);
  // Later validation losses could not be compared with the best so far.
  if (o.held_out().empty() || *o.best_metric != "loss") add(o.label_smoothing);
  // The last update would be counted as if the past epochs had had the new data too.
  if (*o.lr_scheduler == "cosine" && o.epochs() > 0) return fields;
  fields.emplace_back("corpora.*");
  add(o.stages, o.max_length_ratio, o.drop_copies, o.drop_valid_overlap, o.drop_duplicates,
      o.subword_dropout, o.upper_case, o.title_case, o.typos, o.join_sentences);
  return fields;
}

}  // namespace

nmt::ModelConfig shape_of(const TrainFlags& o) {
  nmt::ModelConfig shape = nmt::ModelConfig::architecture(*o.arch);
  const auto set = [](const Flag<int>& flag, auto&... sizes) {
    if (*flag > 0) ((sizes = *flag), ...);
  };
  set(o.encoder_layers, shape.encoder.layers);
  set(o.decoder_layers, shape.decoder.layers);
  set(o.width, shape.width);
  set(o.ffn_width, shape.encoder.feed_forward, shape.decoder.feed_forward);
  set(o.heads, shape.encoder.heads, shape.decoder.heads);
  shape.activation = *o.activation;
  shape.norm = *o.norm;

  const auto shown = [&o](const Flag<int>& flag, int size) {
    return fmt::format("--{} {}{}", flag.name(), size,
                       *flag > 0 ? "" : " (from --arch " + *o.arch + ")");
  };
  const std::string width = shown(o.width, shape.width);
  refuse_if(shape.width % 2 != 0 || shape.width < 4,
            width + " must be even and at least 4, for the positions' sines and cosines");
  refuse_if(shape.width % shape.encoder.heads != 0,
            fmt::format("{} must be a multiple of {}, since the heads share it", width,
                        shown(o.heads, shape.encoder.heads)));
  const std::int64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  refuse_if(shape.parameters() > memory / std::int64_t{sizeof(float)},
            fmt::format("the weights alone would take {} GB, and this machine has {} GB; lower "
                        "--width, --ffn-width, --encoder-layers or --decoder-layers",
                        shape.parameters() / 250'000'000, memory / 1'000'000'000));
  return shape;
}

std::vector<nmt::Stage> stages_of(const TrainFlags& o) {
  std::vector<nmt::Stage> stages;
  for (const StageKeys& stage : *o.stages) stages.push_back({*stage.weights, *stage.epochs});
  if (!stages.empty()) return stages;
  if (!o.weights->empty()) return {{*o.weights}};
  return {{std::vector(o.sources->size() + o.tables->size(), 1.0)}};
}

nmt::Augmentation augmentation_of(const TrainFlags& o) {
  return {*o.subword_dropout, *o.upper_case, *o.title_case, *o.typos, *o.join_sentences};
}

nmt::ModelConfig training_config(const TrainFlags& o, nmt::ModelConfig shape) {
  shape.dropout = *o.dropout;
  shape.attention_dropout = *o.attention_dropout;
  shape.activation_dropout = *o.activation_dropout;
  shape.label_smoothing = *o.label_smoothing;
  shape.rdrop_alpha = *o.rdrop_alpha;
  shape.fused_kernels = *o.numerics.fused;
  return shape;
}

CoordinatorOptions coordinator_options(const TrainFlags& o) {
  CoordinatorOptions options{
      .seed = *o.seed,
      .optimizer = optimizer_of(o),
      .clip_norm = *o.clip_norm,
      .average_decay = *o.ema_decay,
      .precision = *o.numerics.precision,
      .loss_scaling = {*o.fp16_init_scale, *o.fp16_scale_window},
      .reduction = *o.reduction,
      .sync = sync_of(o),
      .compression = *o.compress,
      .premultiplier = *o.premultiplier,
      .measure_noise = o.measures_noise(),
      .max_replicas = std::max(*o.batches_per_update, *o.max_batches),
      .bucket_bytes = static_cast<std::size_t>(std::ceil(*o.bucket_mb * (1 << 20))),
      .comm_streams = *o.comm_streams,
      .topk_ratio = *o.topk_ratio};
  // A replica takes a whole update, so it is the bound that limits how many have work.
  if (*o.sync == "async") options.max_replicas = std::min(*o.max_staleness, 1024) + 1;
  o.machine.apply(options);
  return options;
}

TrainerOptions trainer_options(const TrainFlags& o, DataSource& batches, int width) {
  TrainerOptions options{.directory = *o.out,
                         .batches_per_update = *o.batches_per_update,
                         .scaling = {.base_batches = *o.base_batches,
                                     .rule = scaling_rule_of(o),
                                     .max_batches = *o.max_batches,
                                     .replay = *o.replay},
                         .max_updates = *o.max_updates,
                         .max_epochs = o.epochs(),
                         .patience = *o.patience,
                         .validated_weights = o.model_weights(),
                         .valid_interval_updates = *o.valid_interval_updates,
                         .save_interval_updates = *o.save_interval_updates,
                         .keep_last = *o.keep_last,
                         .keep_best = *o.keep_best,
                         .snapshot_interval = std::chrono::duration<double>(*o.snapshot_interval),
                         .max_restarts = *o.max_restarts,
                         .on_out_of_memory = *o.on_oom,
                         .settings = o.flags.recorded(),
                         .patience_after_epochs = o.epochs_before_last_stage()};
  if (*o.best_metric != "loss") options.monitor = {.metric = *o.best_metric, .maximize = true};
  if (*o.allow_change) options.may_change = changeable_fields(o);
  if (o.is_schedule_free()) return options;
  if (*o.lr_scheduler == "constant") {
    options.schedule = schedule::constant(*o.warmup_updates);
  } else if (*o.lr_scheduler == "inverse_sqrt") {
    options.schedule = schedule::inverse_sqrt(*o.warmup_updates);
  } else if (*o.lr_scheduler == "noam") {
    options.schedule = schedule::noam(width, *o.warmup_updates);
  } else {
    const std::int64_t last = last_update(o, batches);
    options.schedule = schedule::cosine(*o.warmup_updates, last);
    options.settings["cosine.last_update"] = std::to_string(last);
  }
  return options;
}

}  // namespace lockstep::cli

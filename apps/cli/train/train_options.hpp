#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "apps/cli/flags/common_flags.hpp"
#include "apps/cli/train/data_flags.hpp"
#include "apps/cli/train/scaling_flags.hpp"
#include "apps/cli/train/sync_flags.hpp"
#include "apps/nmt/model_config.hpp"
#include "lockstep/coordinator.hpp"
#include "lockstep/trainer.hpp"

namespace lockstep::cli {

/// The flags of `lockstep train`, with their defaults.
struct TrainOptions {
  /// Throws `UsageError` for a bad flag. Returns nothing if it has printed the help instead.
  static std::optional<TrainOptions> parse(Arguments arguments);

  /// A model of this shape, as it is to be trained.
  [[nodiscard]] nmt::ModelConfig for_training(nmt::ModelConfig shape) const;
  /// The weights that are validated and written as a model.
  [[nodiscard]] Weights weights() const {
    return ema_decay > 0 ? Weights::averaged : Weights::current;
  }
  [[nodiscard]] CoordinatorOptions coordinator_options() const;

  /// All but the validation data and the callbacks. A cosine schedule needs `batches` for its
  /// length, and Noam's the model's `width`.
  [[nodiscard]] TrainerOptions trainer_options(DataSource& batches, int width) const;

  std::string as_config;  ///< All of the below, for `--config`.

  DataFlags data;
  std::string out;

  std::string init_from;
  std::string arch = "tiny";
  int vocab_size = 8000;
  std::string spm_model;
  double dropout = 0.1;
  double attention_dropout = 0;
  double activation_dropout = 0;
  double label_smoothing = 0.1;
  NumericsFlags numerics;
  std::string reduction = "ordered";
  double fp16_init_scale = LossScaling().initial;
  std::int64_t fp16_scale_window = LossScaling().growth_interval;

  int max_tokens = 1024;
  int batches_per_update = 8;
  std::string optimizer = "adam";
  double lr = 0.001;
  std::string lr_scheduler = "inverse_sqrt";
  std::int64_t warmup_updates = 400;
  double clip_norm = 1;
  double weight_decay = 0;
  double momentum = 0.9;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.98;
  double adam_eps = 1e-8;
  double ema_decay = 0;

  std::string best_metric = "loss";
  std::size_t valid_beam = 1;
  ScoringFlags valid_scoring;

  std::int64_t max_updates = 0;
  std::int64_t max_epochs = 0;
  int patience = 0;
  std::uint64_t seed = 1;

  MachineFlags machine;
  double bucket_mb = 0;
  int comm_streams = 1;

  SyncFlags sync;
  ScalingFlags scaling;

  int max_restarts = 5;
  double snapshot_interval = 30;
  std::string on_oom = "stop";

  std::int64_t save_interval_updates = 1000;
  std::int64_t valid_interval_updates = 0;
  int keep_last = 3;
  int keep_best = 0;
  std::int64_t log_interval = 20;
  bool profile = false;
};

}  // namespace lockstep::cli

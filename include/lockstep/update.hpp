#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/metrics.hpp"

namespace lockstep {

struct UpdateOptions {
  /// The groups to step, or all that are not frozen if empty. The others' gradients are dropped.
  std::vector<std::string> groups{};
  /// Learning rates by group name, in place of those of the groups' optimizers.
  std::map<std::string, double> lrs{};
  /// Multiplies every learning rate: the value of a schedule.
  double lr_scale = 1;
  /// In its place, by group name.
  std::map<std::string, double> lr_scales{};
  /// What the summed gradient is divided by, in place of the total sample size. A replica that
  /// steps on its share of the batches takes that share of it.
  std::optional<double> grad_denom{};
};

/// Only `applied` changes the weights, the buffers or the optimizer's state.
enum class UpdateOutcome : std::uint8_t {
  applied,
  overflow,      ///< The `fp16` gradient was not finite, and the loss scale is now lower.
  non_finite,    ///< The gradient held an infinity or a NaN, and no lower scale is left to try.
  batch_failed,  ///< The model or its hook threw. This is no attempt, so a retry gets the same
                 ///< keys.
  empty,         ///< There were no batches, or no samples to divide by.
};

struct UpdateCounts {
  std::int64_t attempted = 0;  ///< Random keys follow this count.
  std::int64_t applied = 0;    ///< A schedule should follow this one.
};

/// What an update shows of its gradient's noise. Under Adam, each gradient is first divided as Adam
/// would divide it. An update of one batch is taken together with the one before, if that had one
/// too.
struct GradientNorms {
  std::int64_t batches = 0;  ///< At least 2. Those without samples do not count.
  std::int64_t samples = 0;
  double of_batches =
      0;                 ///< The squared norms of the batches' mean gradients, averaged by samples.
  double of_update = 0;  ///< The squared norm of the mean gradient.
  /// Whether any parameter is under Adam. The norms' unit then changes from update to update.
  bool preconditioned = false;
};

struct UpdateResult {
  UpdateOutcome outcome = UpdateOutcome::empty;
  UpdateCounts updates{};  ///< This update included.
  /// Over the stepped groups, after the division and before clipping. If each replica has its own
  /// gradient, the largest.
  double grad_norm = 0;
  double lr = 0;                     ///< Of the first stepped group, the default one coming first.
  double loss_scale = 1;             ///< That of this update's batches.
  Metrics metrics{};                 ///< Those of `Extensions::before_step`.
  std::int64_t exchanged_bytes = 0;  ///< What all replicas together got from outside themselves.
  /// Under `Asynchronous`, the pushes of others between this update's pull and its push.
  std::int64_t staleness = 0;

  /// These two need `measure_noise`. The time runs from the last replica's last gradient to the end
  /// of the exchange, in each `forward`. There are norms only if the update was applied.
  double sync_seconds = 0;
  std::optional<GradientNorms> norms{};

  /// If the outcome is `batch_failed`, where the model threw and what it said.
  std::string error{};
};

}  // namespace lockstep

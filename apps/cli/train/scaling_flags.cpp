#include "apps/cli/train/scaling_flags.hpp"

#include <map>

#include "lockstep/error.hpp"

namespace lockstep::cli {

void ScalingFlags::declare(Flags& flags) {
  flags.number("base-batches-per-update", base_batches, Bounds::at_least(0),
               "What the other flags were tuned for, or 0 for --batches-per-update");
  flags.choice("lr-scaling", lr_scaling,
               {"auto", "adascale", "adamscale", "linear", "sqrt", "legw", "none"},
               "How the rate follows a larger batch; auto is adamscale for Adam, else adascale");
  flags.toggle("adaptive-batch", adaptive,
               "Keep choosing the count with the most progress a second");
  flags.number("max-batches-per-update", max_batches, Bounds::at_least(0),
               "The most that it may choose");
  flags.text("replay-batch-sizes", replay, "FILE",
             "Repeat the choices in a run's batch-sizes.jsonl, to the same bits");
}

void ScalingFlags::check() const {
  if (adaptive != (max_batches > 0)) {
    throw UsageError("--adaptive-batch and --max-batches-per-update must be given together");
  }
}

bool ScalingFlags::any() const {
  return base_batches > 0 || lr_scaling != "auto" || adaptive || !replay.empty();
}

bool ScalingFlags::scales(int batches_per_update) const {
  return (base_batches > 0 && base_batches < batches_per_update) || adaptive || !replay.empty();
}

BatchScaling ScalingFlags::options(std::int64_t warmup_updates) const {
  namespace rule = lockstep::lr_scaling;
  const std::map<std::string, LrScaling> rules{{"auto", {}},
                                               {"adascale", rule::adascale()},
                                               {"adamscale", rule::adamscale()},
                                               {"linear", rule::linear()},
                                               {"sqrt", rule::sqrt()},
                                               {"legw", rule::legw(warmup_updates)},
                                               {"none", rule::none()}};
  return {.base_batches = base_batches,
          .rule = rules.at(lr_scaling),
          .max_batches = max_batches,
          .replay = replay};
}

}  // namespace lockstep::cli

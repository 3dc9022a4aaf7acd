#pragma once

#include <cstdint>
#include <string>

#include "apps/cli/flags/flags.hpp"
#include "lockstep/scaling.hpp"

namespace lockstep::cli {

/// The flags for another batch size than the recipe's, with their defaults.
struct ScalingFlags {
  void declare(Flags& flags);

  /// Throws `UsageError` for a flag that lacks its partner.
  void check() const;

  /// Whether any of them is set, so that the noise must be measured.
  [[nodiscard]] bool any() const;

  /// Whether an update can be larger than the recipe's.
  [[nodiscard]] bool scales(int batches_per_update) const;

  [[nodiscard]] BatchScaling options(std::int64_t warmup_updates) const;

  int base_batches = 0;
  std::string lr_scaling = "auto";
  bool adaptive = false;
  int max_batches = 0;
  std::string replay;
};

}  // namespace lockstep::cli

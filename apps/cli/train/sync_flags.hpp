#pragma once

#include <cstdint>
#include <string>

#include "apps/cli/flags/flags.hpp"
#include "lockstep/coordinator.hpp"

namespace lockstep::cli {

/// The flags that say how the replicas keep together, with their defaults.
struct SyncFlags {
  void declare(Flags& flags);

  /// Throws `UsageError` for a flag that the chosen strategy has no use for.
  void check(const Flags& flags) const;

  void apply(CoordinatorOptions& options) const;

  /// What the run gives up, or nothing if it keeps the promise.
  [[nodiscard]] std::string caveat() const;

  std::string sync = "allreduce";
  std::int64_t sync_freq = LocalSgd().period;
  std::string gossip_graph = "exponential";
  bool gossip_async = false;
  int max_staleness = Asynchronous().max_staleness;
  std::string compress = "none";
  double premultiplier = 1;
};

}  // namespace lockstep::cli

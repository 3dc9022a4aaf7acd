#pragma once

#include <exception>
#include <vector>

#include "lockstep/extensions.hpp"
#include "replica/state/host_exchange.hpp"

namespace lockstep::replica {

/// Puts the shards of the summed gradient together, and shows them to `Extensions::before_step`.
class BeforeStepHook {
 public:
  struct Result {
    bool failed = false;  ///< The same on all ranks.
    Metrics metrics;      ///< This and the next are rank 0's alone.
    std::exception_ptr failure;
  };

  BeforeStepHook(const Workspace& workspace, decltype(Extensions::before_step) hook);

  /// A collective. `total` has this rank's shards, and `shown` says which parameters the hook sees.
  [[nodiscard]] Result run(const float* total, const std::vector<bool>& shown, double scale);

 private:
  const Workspace& workspace_;
  HostExchange exchange_;
  decltype(Extensions::before_step) hook_;
  float* whole_;  ///< Replicated.
};

}  // namespace lockstep::replica

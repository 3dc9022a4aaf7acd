#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lockstep/machine.hpp"
#include "src/coordinator/cluster/offer.hpp"

namespace lockstep {

/// The cores that this process may run on, or those of its CPU quota if they are fewer.
int usable_cores();

/// Where this machine's replicas run.
class Devices {
 public:
  /// Throws `UsageError` if the options ask for what this machine does not have.
  explicit Devices(const CoordinatorOptions& options);

  /// None on the CPU.
  [[nodiscard]] std::optional<int> gpu(int rank) const;

  /// `ip` is where the other machines reach this one, or empty if there are none.
  [[nodiscard]] Offer offer(const std::string& ip) const;

  /// Throws `UsageError` if there are too few GPUs.
  void resize(int count);

  /// Keeps the GPUs that `machine` still has, under the numbers that they have now.
  void keep_present(const Machine& machine);
  /// Gives up the GPU of `rank`. Both throw `Error` rather than give up the last one.
  void drop(int rank, const std::string& reason);

 private:
  struct Chosen {
    int number = 0;
    std::string uuid;
  };

  [[nodiscard]] futures::Environment environment(int rank, const std::string& ip) const;
  void keep(std::vector<Chosen> remaining, const std::string& reason);

  int threads_;
  std::string cpu_isa_;
  Properties worker_environment_;
  bool count_is_given_;
  int count_ = 0;
  std::vector<Chosen> gpus_;  ///< The replicas take the first ones. Empty on the CPU.
};

}  // namespace lockstep

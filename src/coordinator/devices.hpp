#pragma once

#include <optional>
#include <string>
#include <vector>

#include "futures/host.hpp"
#include "lockstep/machine.hpp"

namespace lockstep {

/// The cores that this process may run on, or those of its CPU quota if they are fewer.
int usable_cores();

/// Where the replicas run.
class Devices {
 public:
  /// Throws `UsageError` if the options ask for what this machine does not have.
  explicit Devices(const CoordinatorOptions& options);

  [[nodiscard]] int count() const { return count_; }
  /// None on the CPU.
  [[nodiscard]] std::optional<int> gpu(int rank) const;
  [[nodiscard]] std::string label(int rank) const;
  [[nodiscard]] futures::Environment environment(int rank) const;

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

  void keep(std::vector<Chosen> remaining, const std::string& reason);

  int threads_;
  int count_ = 0;
  std::vector<Chosen> gpus_;  ///< The replicas take the first ones. Empty on the CPU.
};

}  // namespace lockstep

#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/coordinator.hpp"

/// Finding out what a machine has, and whether it works. Both functions start child processes, as a
/// `Coordinator` does, so `main` must call `serve_if_replica`. The caller never touches CUDA.
namespace lockstep {

struct Gpu {
  std::string name{};
  std::string uuid{};  ///< As `CUDA_VISIBLE_DEVICES` takes it.
  std::size_t memory_bytes = 0;
  int architecture = 0;      ///< 90 for sm_90.
  std::vector<int> peers{};  ///< The GPUs whose memory it can reach directly.
};

struct Machine {
  std::string compiler{};
  int cores = 0;                  ///< Those that this process may use, within its CPU quota.
  std::string instruction_set{};  ///< The one that replicas would use, by Highway's name.

  /// Versions, each empty if the build or the machine lacks that part.
  std::string cuda_runtime{};
  std::string cuda_driver{};
  std::string nccl{};
  std::string compiled_for{};  ///< The GPU architectures, in CMake's words: "80-real 90".

  /// Those that `CUDA_VISIBLE_DEVICES` shows, in its order. `CoordinatorOptions::devices` takes
  /// their places in this list.
  std::vector<Gpu> gpus{};
  std::string why_no_gpu{};
  /// Whether there is an NVIDIA driver that cannot be used, such as one that is too old.
  bool driver_fails = false;

  /// The values of `CoordinatorOptions::cpu_isa` that this processor has, the best first.
  std::vector<std::string> cpu_isas{};
};

/// Of the options, only `cpu_isa` and those of the worker program count.
Machine inspect_machine(const CoordinatorOptions& options = {});

struct AllReduceTrial {
  std::vector<ReplicaInfo> replicas{};
  std::size_t bytes = 0;
  double seconds = 0;  ///< The median of a few rounds, each on its slowest replica.
};

/// Starts the replicas that `options` ask for, and has them add up `bytes` of floats and spread the
/// sum, as an update does. Each checks all of the result. Throws `UsageError` for bad options, and
/// `ReplicaLost` if a replica fails or gets a wrong sum.
AllReduceTrial try_all_reduce(const CoordinatorOptions& options, std::size_t bytes);

}  // namespace lockstep

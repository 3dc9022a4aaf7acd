#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "lockstep/machine.hpp"

/// Running one suite on each back end. A test whose name begins with "Gpu" gets the label `gpu`.
namespace lockstep::test {

enum class Backend : std::uint8_t {
  cpu,
  stand_in,  ///< The real CUDA and NCCL back end, over tests/stand_in.
  gpu,
};

/// Empty in a build without CUDA.
inline constexpr std::string_view stand_in_program = STAND_IN_PROGRAM;

inline const Machine& machine() {
  static const Machine inspected = inspect_machine();
  return inspected;
}

#define SKIP_WITHOUT_GPU()                    \
  if (lockstep::test::machine().gpus.empty()) \
  GTEST_SKIP() << "there is no GPU: " << lockstep::test::machine().why_no_gpu

struct Pool {
  /// Replicas share GPUs if there are too few.
  [[nodiscard]] CoordinatorOptions with(CoordinatorOptions options = {}) const {
    options.replicas = replicas;
    options.devices = "cpu";
    if (backend == Backend::cpu) return options;
    if (backend == Backend::stand_in) options.worker_program = stand_in_program;
    const std::size_t gpus = backend == Backend::gpu ? machine().gpus.size() : replicas;
    options.devices = "0";
    for (int rank = 1; rank < replicas; ++rank)
      options.devices += "," + std::to_string(rank % gpus);
    return options;
  }

  friend std::ostream& operator<<(std::ostream& out, const Pool& pool) {
    return out << pool.replicas;
  }

  Backend backend = Backend::cpu;
  int replicas = 1;
};

/// The parameters of a suite that derives from `OnPool`.
inline auto pools(Backend backend, const std::vector<int>& replica_counts) {
  std::vector<Pool> all;
  for (const int replicas : replica_counts) {
    if (backend != Backend::stand_in || !stand_in_program.empty())
      all.push_back({backend, replicas});
  }
  return testing::ValuesIn(all);
}

class OnPool : public testing::TestWithParam<Pool> {
 protected:
  void SetUp() override {
    if (GetParam().backend == Backend::gpu) {
      SKIP_WITHOUT_GPU();
    }
  }

  static CoordinatorOptions on_pool(const CoordinatorOptions& options = {}) {
    return GetParam().with(options);
  }
};

#define RUN_ON(backend, prefix, suite, ...)                                       \
  INSTANTIATE_TEST_SUITE_P(prefix, suite, pools(Backend::backend, {__VA_ARGS__}), \
                           testing::PrintToStringParamName())

}  // namespace lockstep::test

#pragma once

#include <string>
#include <vector>

#include "lockstep/numerics.hpp"

namespace lockstep::watch {

struct GpuRun {
  Precision precision = Precision::fp32;
  int max_tokens = 0;
  int batches_per_update = 0;
  int replicas = 0;
};

/// What leaves much of the GPUs idle in such a run, each with the flags that would help.
std::vector<std::string> gpu_advice(const GpuRun& run);

}  // namespace lockstep::watch

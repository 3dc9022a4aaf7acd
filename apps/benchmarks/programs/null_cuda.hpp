#pragma once

#include <cstdint>

/// What a process has asked of the null runtime so far. launches.py reads the same fields.
struct CudaCalls {
  std::int64_t kernels = 0;
  std::int64_t products = 0;
  std::int64_t memsets = 0;
  std::int64_t copies = 0;
  std::int64_t waits = 0;  ///< Those in which the host would stand still.
  std::int64_t nccl_groups = 0;
};

/// Null unless null_cuda.cpp is preloaded.
extern "C" __attribute__((weak)) void count_cuda_calls(CudaCalls* so_far);

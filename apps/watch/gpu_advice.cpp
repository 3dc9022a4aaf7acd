#include "apps/watch/gpu_advice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

namespace lockstep::watch {
namespace {

/// Below this, a GPU finishes its kernels faster than the host can launch them.
constexpr int filling_tokens = 4096;

/// The batches are chosen to keep the size of an update, as far as each replica can have one.
std::string batch_advice(const GpuRun& run) {
  const std::int64_t tokens = std::int64_t{run.max_tokens} * run.batches_per_update;
  const std::int64_t each = std::max<std::int64_t>(tokens / filling_tokens / run.replicas, 1);
  const std::int64_t batches = each * run.replicas;
  return fmt::format(
      "batches of {} tokens are too small to fill a GPU; use --max-tokens {} "
      "--batches-per-update {}{}",
      run.max_tokens, std::max<std::int64_t>(tokens / batches, filling_tokens), batches,
      tokens < batches * filling_tokens ? ", which makes each update larger" : "");
}

}  // namespace

std::vector<std::string> gpu_advice(const GpuRun& run) {
  std::vector<std::string> notes;
  if (run.precision == Precision::fp32) {
    notes.emplace_back(
        "fp32 leaves a GPU's tensor cores idle; use --precision bf16 or tf32, or fp16 on a card "
        "before Ampere");
  }
  if (run.max_tokens < filling_tokens) notes.push_back(batch_advice(run));
  return notes;
}

}  // namespace lockstep::watch

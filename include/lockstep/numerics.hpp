#pragma once

#include <cstdint>

namespace lockstep {

/// What the model computes in. Weights, summed gradients and the optimizer's state are 32-bit
/// floats whatever this is.
enum class Precision : std::uint8_t {
  fp32,
  bf16,
  fp16,
  /// As `fp32`, but a GPU from Ampere on rounds the operands of matrix products to 10 bits of
  /// mantissa, for its tensor cores.
  tf32,
};

/// How the gradients of an update's batches are added.
enum class Reduction : std::uint8_t {
  /// In one fixed order, and with deterministic kernels: the same bits on any number of replicas.
  ordered,
  /// In place, and across GPUs in NCCL's own order, with any kernel allowed. The bits can differ
  /// from run to run.
  fast,
};

/// Under `fp16` the loss is multiplied by one scale on all replicas, so that small gradients do not
/// round to zero. An update whose gradient overflows is skipped, and the scale is halved.
struct LossScaling {
  double initial = 128;                 ///< Low, since the loss is a sum and not a mean.
  std::int64_t growth_interval = 2000;  ///< The scale doubles after so many updates in a row apply.
  double minimum = 1e-4;                ///< An overflow that would go below this is `non_finite`.
};

/// Where the loss scale stands.
struct LossScale {
  double value = 1;
  std::int64_t clean_updates = 0;  ///< Applied since the value last changed.

  friend bool operator==(const LossScale&, const LossScale&) = default;
};

}  // namespace lockstep

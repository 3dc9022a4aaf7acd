#pragma once

#include <cstdint>
#include <span>

#include "apps/transformer/kernels/draw.hpp"

/// What is done with one row of logits.
namespace lockstep::transformer::simd {

struct RowLoss {
  float smoothed = 0;
  float nll = 0;
};

/// One label's part of `Targets`.
struct Target {
  std::int64_t label = 0;
  float smoothing = 0;
  float teacher_weight = 0;
  std::span<const std::int64_t> teacher_classes{};
  const float* teacher_log_probabilities = nullptr;  ///< The first is the largest.
};

/// The cross-entropy. It overwrites the logits with the smoothed loss's gradient.
RowLoss cross_entropy(float* logits, std::int64_t classes, const Target& target);

/// The same for two rows together, plus `consistency` times their divergences from each other.
/// `room` has space for one more row.
RowLoss paired_cross_entropy(float* first, float* second, std::int64_t classes,
                             const Target& target, float consistency, float* room);

/// The `count` likeliest classes in order, the lower first among equals, and their
/// log-probabilities.
void best_classes(const float* logits, std::int64_t classes, std::int64_t count,
                  float* log_probabilities, std::int64_t* best);

struct Drawn {
  std::int64_t place = 0;
  float log_probability = 0;  ///< Among all classes, at a temperature of 1.
};

Drawn draw_class(const float* logits, std::int64_t classes, const Draw& draw, double uniform);

}  // namespace lockstep::transformer::simd

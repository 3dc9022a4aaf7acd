#pragma once

#include <cstdint>

/// What is done with one row of logits.
namespace lockstep::transformer::simd {

struct RowLoss {
  float smoothed = 0;
  float nll = 0;
};

/// The cross-entropy. It overwrites the logits with the smoothed loss's gradient.
RowLoss cross_entropy(float* logits, std::int64_t classes, std::int64_t label, float smoothing);

/// The `count` likeliest classes in order, the lower first among equals, and their
/// log-probabilities.
void best_classes(const float* logits, std::int64_t classes, std::int64_t count,
                  float* log_probabilities, std::int64_t* best);

}  // namespace lockstep::transformer::simd

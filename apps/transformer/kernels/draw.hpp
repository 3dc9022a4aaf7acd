#pragma once

#include <cstdint>

namespace lockstep::transformer {

/// How a class is drawn from a row of logits.
///
/// Each class gets the whole number `weight_of_best * exp((logit - maximum) / temperature)`, so
/// that no sum depends on its order. The two limits then set the lightest weights to 0, and keep or
/// drop equal ones together. A uniform number from [0, 1) picks a place in the running sum.
struct Draw {
  static constexpr float weight_of_best = 0x1p30F;

  float temperature = 1;
  std::int64_t top_k = 0;    ///< The most classes to keep, or 0 for all.
  double top_p = 1;          ///< Of those, it keeps the fewest that have this share of the weight.
  std::int64_t banned = -1;  ///< A class that is left out from the start, unless it is negative.
};

}  // namespace lockstep::transformer

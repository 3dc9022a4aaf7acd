#pragma once

#include <cmath>
#include <cstddef>

#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif

/// What the fused kernels do to one element, for both back ends. nvcc reads this file as C++17.
namespace lockstep::replica {

/// The unit of the flat buffers, in elements. Parameters, buckets and shards all begin on a block
/// border. So no kernel has a tail, and a block's norm is the same whoever owns it.
inline constexpr std::size_t block_size = 1024;

/// The operands of an optimizer step, each `count` elements long.
struct StepMemory {
  float* weights;
  const float* gradient;
  /// The optimizer's arrays of state. Those that it does not have may be null.
  float* first_moment;
  float* second_moment;
  float* third_moment;
  std::size_t count;
};

/// `gradient_scale` both averages and clips, here and in the steps below.
struct SgdStep {
  float gradient_scale;
  float weight_decay;
  float lr;

  LOCKSTEP_HOST_DEVICE float direction(const StepMemory& at, std::size_t i) const {
    return at.gradient[i] * gradient_scale + weight_decay * at.weights[i];
  }

  LOCKSTEP_HOST_DEVICE void operator()(const StepMemory& at, std::size_t i) const {
    at.weights[i] -= lr * direction(at, i);
  }
};

struct MomentumStep {
  SgdStep plain;
  float momentum;
  bool nesterov;

  LOCKSTEP_HOST_DEVICE void operator()(const StepMemory& at, std::size_t i) const {
    const float direction = plain.direction(at, i);
    const float velocity = momentum * at.first_moment[i] + direction;
    at.first_moment[i] = velocity;
    at.weights[i] -= plain.lr * (nesterov ? direction + momentum * velocity : velocity);
  }
};

/// Adam with `penalty`, or AdamW with `shrink`.
struct AdamStep {
  float gradient_scale;
  float penalty;
  float shrink;  ///< 1 - lr * weight decay.
  float rate1;   ///< 1 - beta1.
  float beta2;
  float rate2;  ///< 1 - beta2, rounded once.
  float eps;
  float step_size;    ///< lr / (1 - beta1^t).
  float correction2;  ///< 1 / sqrt(1 - beta2^t).

  LOCKSTEP_HOST_DEVICE void update_moments(const StepMemory& at, std::size_t i) const {
    const float gradient = at.gradient[i] * gradient_scale + penalty * at.weights[i];
    at.first_moment[i] += rate1 * (gradient - at.first_moment[i]);
    at.second_moment[i] = beta2 * at.second_moment[i] + rate2 * gradient * gradient;
  }

  LOCKSTEP_HOST_DEVICE void move(const StepMemory& at, std::size_t i, float second) const {
    at.weights[i] = at.weights[i] * shrink -
                    step_size * at.first_moment[i] / (sqrtf(second) * correction2 + eps);
  }

  LOCKSTEP_HOST_DEVICE void operator()(const StepMemory& at, std::size_t i) const {
    update_moments(at, i);
    move(at, i, at.second_moment[i]);
  }
};

/// Adam that divides by the largest second moment so far.
struct AmsGradStep {
  AdamStep adam;

  LOCKSTEP_HOST_DEVICE void operator()(const StepMemory& at, std::size_t i) const {
    adam.update_moments(at, i);
    const float second = at.second_moment[i];
    const float largest = at.third_moment[i] < second ? second : at.third_moment[i];
    at.third_moment[i] = largest;
    adam.move(at, i, largest);
  }
};

struct AdagradStep {
  SgdStep plain;
  float initial_sum;  ///< Added in a parameter's first step, and 0 after that.
  float eps;

  LOCKSTEP_HOST_DEVICE void operator()(const StepMemory& at, std::size_t i) const {
    const float direction = plain.direction(at, i);
    const float sum = (at.first_moment[i] + initial_sum) + direction * direction;
    at.first_moment[i] = sum;
    at.weights[i] -= plain.lr * direction / (sqrtf(sum) + eps);
  }
};

/// `first_moment` is z, which takes Adam's steps without momentum. `third_moment` is x, the average
/// of z. The weights lie between the two, and x is worked out from them.
struct ScheduleFreeStep {
  float gradient_scale;
  float weight_decay;
  float lr;
  float beta1;
  float beta2;
  float rate2;  ///< This and the next two as in `AdamStep`.
  float correction2;
  float eps;
  float share;  ///< That of the new z in the average.
  bool first;   ///< Whether z has yet to be set.

  LOCKSTEP_HOST_DEVICE void operator()(const StepMemory& at, std::size_t i) const {
    const float gradient = at.gradient[i] * gradient_scale;
    const float second = beta2 * at.second_moment[i] + rate2 * gradient * gradient;
    const float y = at.weights[i];
    const float z = first ? y : at.first_moment[i];
    const float step = lr * (gradient / (sqrtf(second) * correction2 + eps) + weight_decay * y);
    const float next_y = y + share * (z - y) + (beta1 * (1 - share) - 1) * step;
    const float next_z = z - step;
    at.weights[i] = next_y;
    at.first_moment[i] = next_z;
    at.second_moment[i] = second;
    at.third_moment[i] = next_y + (1 - 1 / beta1) * (next_z - next_y);
  }
};

/// Takes `first_moment`, the moving average, part of the way to the weights.
struct AverageStep {
  float rate;  ///< 1 - decay.

  LOCKSTEP_HOST_DEVICE void operator()(const StepMemory& at, std::size_t i) const {
    at.first_moment[i] += rate * (at.weights[i] - at.first_moment[i]);
  }
};

/// Writes, in place of the weights, one over what Adam divides a gradient by. An element that has
/// had no gradient yet gets 0, since with 1 / eps its first would drown all the others.
struct PreconditionerStep {
  float correction2;  ///< As in `AdamStep`.
  float eps;

  LOCKSTEP_HOST_DEVICE void operator()(const StepMemory& at, std::size_t i) const {
    const float second = at.second_moment[i];
    at.weights[i] = second > 0 ? 1 / (sqrtf(second) * correction2 + eps) : 0;
  }
};

struct FillStep {
  float value;

  LOCKSTEP_HOST_DEVICE void operator()(const StepMemory& at, std::size_t i) const {
    at.weights[i] = value;
  }
};

/// Has a sum note, for each block, the squared norm of some arrays times `scales`.
struct Probe {
  static constexpr int nowhere = -1;

  const float* scales = nullptr;  ///< As long as the sum.
  double* norms = nullptr;
  int output_at = nowhere;  ///< Where in `norms` those of the output begin.
};

/// One operand of a sum in postfix order: push it on a stack, then `adds` times replace the top two
/// entries with their sum.
struct Term {
  const float* values;
  int adds;
  int probed_at = Probe::nowhere;  ///< As `Probe::output_at`.
};

/// The stack holds at most one subtree of each size, and one more.
inline constexpr int max_stack_depth = 33;

/// A block's squared norm is added in one order on every device: first each four neighbours, and
/// then by halving, where each sum in the lower half takes in its partner in the upper half until
/// one is left. No float's square is rounded in a double.
inline constexpr std::size_t block_quarter = block_size / 4;

LOCKSTEP_HOST_DEVICE inline double sum_of_squares(double a, double b, double c, double d) {
  return (a * a + b * b) + (c * c + d * d);
}

/// Of the first four elements.
LOCKSTEP_HOST_DEVICE inline double sum_of_squares(const float* values) {
  return sum_of_squares(values[0], values[1], values[2], values[3]);
}

LOCKSTEP_HOST_DEVICE inline double sum_of_scaled_squares(const float* values, const float* scales) {
  return sum_of_squares(values[0] * scales[0], values[1] * scales[1], values[2] * scales[2],
                        values[3] * scales[3]);
}

}  // namespace lockstep::replica

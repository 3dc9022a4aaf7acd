#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/lockstep.hpp"

/// A model for testing the core with no LibTorch: linear regression with dropout on its inputs.
///
/// Its parameters are "rare", "head.weight" and "tail.weight", and the prediction is the dot
/// product of the last two with the input, plus "rare" for a batch that asks for it. The buffer
/// "visits" adds up the seeds of the batches that it is kept from.
namespace lockstep::test {

inline constexpr int head_size = 3000;
inline constexpr int tail_size = 2500;

enum class Fault : std::uint8_t {
  none,
  prepare_throws,
  backward_throws,  ///< After announcing the first gradient.
  announces_twice,
  crashes,
  hangs,
  dawdles,  ///< For 300 ms.
  no_memory_in_forward,
  no_memory_in_backward,
  writes_to_weights,
  uses_no_parameter,
  counts_no_samples,  ///< Although it has a loss.
  asks_for_gradient_5,
  awaits_weights_5,
  mistypes_a_key,
};

/// A batch names its samples, which the model generates.
struct Samples {
  std::uint64_t first = 0;
  std::int64_t count = 3;
  bool use_rare = false;
  Fault fault = Fault::none;
  double largest_loss_scale = HUGE_VAL;  ///< Above it the gradient is infinite.
  float mark = 1;                        ///< For the config "marks".

  /// A file that counts how often the fault has struck, in any process. With none it always does.
  std::string fuse{};
  int times = 1;

  operator Batch() const;  // NOLINT(google-explicit-constructor)
};

/// The gradient of one sample at the start, in each element: `mean` plus uniform noise from -1
/// to 1. The head's is also multiplied by `head_unit`.
struct Quadratic {
  static constexpr float head_mean = 0.4F;
  static constexpr float tail_mean = 0.1F;
  static constexpr float head_unit = 0.01F;
  static constexpr double variance = 1.0 / 3;
};

struct Sample {
  std::vector<float> input;
  float target;
};

Sample sample(std::uint64_t index);

/// `count` batches of unequal sizes, and other ones for each `update`.
std::vector<Batch> batches(int update, int count);

/// On the CPU, unless the options name devices or a worker program. Each word of `config` turns
/// something on:
///
/// | dropout   | dropout from the batch's key |
/// | unseeded  | dropout from the system's entropy |
/// | stateful  | dropout from a count of the process's passes |
/// | lists     | in an evaluation, the list "samples" of the samples' numbers |
/// | hook      | a `before_step` that gives "norm" and "tensors", and throws at a norm over 1e6 |
/// | whole_set | an `evaluate_set` that gives "rank_0_saw", the number of its batches, and a list |
/// | awaits    | it awaits each parameter's weights by itself |
/// | hasty     | it says that it does, but awaits only the first |
/// | rounds    | it computes on weights that are rounded to the run's precision |
/// | takes_copy | with "rounds", it takes rounded weights from the replica |
/// | marks     | zero weights, and a batch's gradient is its `mark` at place `first` of the tail |
/// | quadratic | a gradient with the mean and the noise of `Quadratic` |
/// | named     | its arithmetic is "regression-1" |
/// | frozen    | a constant from the initialization's key, which is the metric "constant" |
/// | drifting  | with "frozen", it comes from the system's entropy |
/// | portable  | its arithmetic is portable |
///
/// Under "marks", the metric "marks" counts the weights of the tail that are not zero.
///
/// It always has the calls and the rules of regression_extensions.cpp. The config "wide" gives a
/// `WideModel` in its place.
Coordinator start(CoordinatorOptions options, const std::string& config = "dropout");

}  // namespace lockstep::test

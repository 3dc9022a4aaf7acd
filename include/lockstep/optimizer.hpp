#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

/// The first four optimizers follow the formulas and the defaults of their namesakes in
/// `torch::optim`.
namespace lockstep {

struct Sgd {
  double lr = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
};

struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;  ///< Added to the gradient, as an L2 penalty.
  bool amsgrad = false;
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;  ///< Applied to the weights directly.
  bool amsgrad = false;
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

/// An element-wise optimizer of your own. It is sharded and checkpointed as the others are.
struct CustomOptimizer {
  std::string rule{};  ///< Its name in the model's `Extensions::optimizers`.
  double lr = 1e-3;
  std::vector<std::string> state{};  ///< The arrays that it keeps. They start at zero.
  std::map<std::string, double> options{};
};

/// Schedule-Free AdamW (Defazio et al., 2024), with the formulas and the defaults of its authors'
/// package. It is meant for a constant schedule, and has its own warm-up. Gradients are taken at
/// the current weights, but the model to validate and to keep is `Weights::averaged`.
struct ScheduleFreeAdamW {
  double lr = 2.5e-3;
  double beta1 = 0.9;  ///< How far the current weights lie towards the average. Above 0.
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  std::int64_t warmup_steps = 0;
};

using Optimizer = std::variant<Sgd, Adam, AdamW, Adagrad, CustomOptimizer, ScheduleFreeAdamW>;

/// Parameters that are trained in their own way. Those in no group form the group "default".
struct ParameterGroup {
  std::string name{};
  /// Names, in which `*` stands for any text. Each must match a parameter, and no parameter may be
  /// in two groups.
  std::vector<std::string> parameters{};
  /// None for the coordinator's.
  std::optional<Optimizer> optimizer{};
  /// Clips this group by its own norm, or not at all for 0. With none it is clipped together with
  /// the default group.
  std::optional<double> clip_norm{};
  bool frozen = false;
};

}  // namespace lockstep

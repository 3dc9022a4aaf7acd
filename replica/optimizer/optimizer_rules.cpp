#include "replica/optimizer/optimizer_rules.hpp"

#include <algorithm>
#include <cmath>

#include "lockstep/portable.hpp"

namespace lockstep::replica {
namespace {

float narrow(double value) { return static_cast<float>(value); }

OptimizerStep step_of(const Sgd& sgd, const StepInputs& inputs) {
  const SgdStep plain{narrow(inputs.gradient_scale), narrow(sgd.weight_decay), narrow(inputs.lr)};
  if (sgd.momentum == 0) return plain;
  return MomentumStep{plain, narrow(sgd.momentum), sgd.nesterov};
}

OptimizerStep step_of(const Adagrad& adagrad, const StepInputs& inputs) {
  const double lr = inputs.lr / (1 + static_cast<double>(inputs.step - 1) * adagrad.lr_decay);
  return AdagradStep{{narrow(inputs.gradient_scale), narrow(adagrad.weight_decay), narrow(lr)},
                     narrow(inputs.step == 1 ? adagrad.initial_accumulator_value : 0),
                     narrow(adagrad.eps)};
}

/// Each step counts in the average by the square of its share of the full rate.
OptimizerStep step_of(const ScheduleFreeAdamW& free, const StepInputs& inputs) {
  const auto t = static_cast<double>(inputs.step);
  const auto warmup = static_cast<double>(std::max<std::int64_t>(free.warmup_steps, 1));
  const double rising = std::min(t, warmup);
  const double squares =
      rising * (rising + 1) * (2 * rising + 1) / 6 + (t - rising) * warmup * warmup;
  return ScheduleFreeStep{.gradient_scale = narrow(inputs.gradient_scale),
                          .weight_decay = narrow(free.weight_decay),
                          .lr = narrow(inputs.lr * rising / warmup),
                          .beta1 = narrow(free.beta1),
                          .beta2 = narrow(free.beta2),
                          .rate2 = narrow(1 - free.beta2),
                          .correction2 = narrow(1 / std::sqrt(1 - portable::pow(free.beta2, t))),
                          .eps = narrow(free.eps),
                          .share = narrow(rising * rising / squares),
                          .first = inputs.step == 1};
}

OptimizerStep step_of(const CustomOptimizer& custom, const StepInputs& /*inputs*/) {
  throw Error("the optimizer '" + custom.rule + "' has no kernel");
}

template <AnyAdam AdamOrAdamW>
OptimizerStep step_of(const AdamOrAdamW& adam, const StepInputs& inputs) {
  constexpr bool decoupled = std::is_same_v<AdamOrAdamW, AdamW>;
  const auto t = static_cast<double>(inputs.step);
  const AdamStep step{.gradient_scale = narrow(inputs.gradient_scale),
                      .penalty = narrow(decoupled ? 0 : adam.weight_decay),
                      .shrink = narrow(decoupled ? 1 - inputs.lr * adam.weight_decay : 1),
                      .rate1 = narrow(1 - adam.beta1),
                      .beta2 = narrow(adam.beta2),
                      .rate2 = narrow(1 - adam.beta2),
                      .eps = narrow(adam.eps),
                      .step_size = narrow(inputs.lr / (1 - portable::pow(adam.beta1, t))),
                      .correction2 = narrow(1 / std::sqrt(1 - portable::pow(adam.beta2, t)))};
  if (adam.amsgrad) return AmsGradStep{step};
  return step;
}

using Names = std::vector<std::string>;

Names names_of(const Sgd& sgd) { return sgd.momentum == 0 ? Names() : Names{"momentum_buffer"}; }
Names names_of(const Adagrad& /*adagrad*/) { return {"sum"}; }
Names names_of(const ScheduleFreeAdamW& /*free*/) { return {"z", "exp_avg_sq"}; }
Names names_of(const CustomOptimizer& custom) { return custom.state; }

template <AnyAdam AdamOrAdamW>
Names names_of(const AdamOrAdamW& adam) {
  Names names{"exp_avg", "exp_avg_sq"};
  if (adam.amsgrad) names.emplace_back("max_exp_avg_sq");
  return names;
}

}  // namespace

OptimizerArrays optimizer_arrays(const Grouping& grouping) {
  OptimizerArrays arrays{.average = grouping.has_average()};
  for (const std::size_t index : grouping.group_of) {
    std::optional<Names>& names = arrays.names.emplace_back();
    const ResolvedGroup& group = grouping.groups[index];
    if (group.frozen) continue;
    names = std::visit([](const auto& options) { return names_of(options); }, group.optimizer);
    arrays.moments = std::max(arrays.moments, names->size());
  }
  return arrays;
}

OptimizerStep make_step(const Optimizer& optimizer, const StepInputs& inputs) {
  return std::visit([&](const auto& options) { return step_of(options, inputs); }, optimizer);
}

OptimizerStep make_preconditioner(const Optimizer& optimizer, std::int64_t steps) {
  if (!is_adam(optimizer) || steps < steps_to_settle) return FillStep{1};
  const OptimizerStep step = make_step(optimizer, {.step = steps});
  if (const auto* free = std::get_if<ScheduleFreeStep>(&step))
    return PreconditionerStep{free->correction2, free->eps};
  const auto* amsgrad = std::get_if<AmsGradStep>(&step);
  const AdamStep& constants = amsgrad != nullptr ? amsgrad->adam : std::get<AdamStep>(step);
  return PreconditionerStep{constants.correction2, constants.eps};
}

}  // namespace lockstep::replica

#include "replica/optimizer/sharded_optimizer.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::replica {
namespace {

/// As `torch::nn::utils::clip_grad_norm_` has it.
double clip_factor(double norm, double clip_norm) {
  return clip_norm > 0 ? std::min(1.0, clip_norm / (norm + 1e-6)) : 1.0;
}

}  // namespace

ShardedOptimizer::ShardedOptimizer(const Workspace& workspace, Grouping grouping, CustomRules rules)
    : workspace_(workspace),
      grouping_(std::move(grouping)),
      rules_(std::move(rules)),
      blocks_(workspace, grouping_.group_of),
      steps_(workspace.layout.parameters.size()) {
  const std::size_t count = optimizer_arrays(grouping_).moments;
  while (moments_.size() < count) moments_.push_back(workspace.allocate_packed());
  if (grouping_.has_average()) average_.emplace(workspace, grouping_.average_decay);
}

std::vector<bool> ShardedOptimizer::with_rate(const LearningRates& lrs) const {
  std::vector<bool> all;
  all.reserve(steps_.size());
  for (const std::size_t group : grouping_.group_of) all.push_back(lrs[group].has_value());
  return all;
}

std::vector<bool> ShardedOptimizer::stepped(const PendingGradient& gradient,
                                            const LearningRates& lrs) const {
  std::vector<bool> all = gradient.used;
  for (std::size_t parameter = 0; parameter < all.size(); ++parameter) {
    if (!lrs[grouping_.group_of[parameter]]) all[parameter] = false;
  }
  return all;
}

double ShardedOptimizer::norm(const PendingGradient& gradient, const LearningRates& lrs,
                              std::optional<std::size_t> clipped_with) const {
  double squared = 0;
  for (std::size_t parameter = 0; parameter < gradient.squared_norms.size(); ++parameter) {
    const std::size_t group = grouping_.group_of[parameter];
    const bool wanted = !clipped_with || grouping_.groups[group].clipped_with == clipped_with;
    if (wanted && lrs[group]) squared += gradient.squared_norms[parameter];
  }
  return std::sqrt(squared);
}

void ShardedOptimizer::step(const PendingGradient& gradient, const LearningRates& lrs,
                            double denominator, float* weights, RoundedCopy rounded) {
  for (const Launch& launch : advance(gradient, lrs, denominator)) {
    const Optimizer& optimizer = grouping_.groups[launch.group].optimizer;
    const bool averages_itself = average_ && is_schedule_free(optimizer);
    if (const auto* custom = std::get_if<CustomOptimizer>(&optimizer)) {
      step_custom(launch, *custom, gradient.values, weights, rounded);
    } else {
      float* third = averages_itself ? average_->packed() : moment(2);
      blocks_.step(make_step(optimizer, launch.inputs), launch.blocks,
                   {weights, gradient.values, moment(0), moment(1), third}, rounded);
    }
    if (average_ && !averages_itself) average_->follow(weights, blocks_, launch.blocks);
  }
}

/// The rule never sees the padding behind a parameter, which must stay zero.
void ShardedOptimizer::step_custom(const Launch& launch, const CustomOptimizer& custom,
                                   const float* gradient, float* weights, RoundedCopy rounded) {
  OptimizerSlice slice{.state = std::vector<float*>(custom.state.size()),
                       .gradient_scale = launch.inputs.gradient_scale,
                       .lr = launch.inputs.lr,
                       .step = launch.inputs.step,
                       .options = custom.options};
  for (const std::size_t parameter : launch.parameters) {
    workspace_.for_each_owned(
        workspace_.layout.unpadded(parameter), [&](Range mine, std::size_t packed) {
          slice.weights = weights + mine.begin;
          slice.gradient = gradient + (workspace_.sums_in_place() ? mine.begin : packed);
          for (std::size_t i = 0; i < slice.state.size(); ++i) slice.state[i] = moment(i, packed);
          slice.count = mine.size();
          detail::naming_keys("the optimizer's options", custom.options,
                              [&] { rules_.at(custom.rule)(slice); });
        });
    workspace_.round(rounded, weights, workspace_.layout.parameters[parameter]);
  }
}

/// Counts a step for each parameter that takes one, and says which step that is.
std::vector<ShardedOptimizer::Launch> ShardedOptimizer::advance(const PendingGradient& gradient,
                                                                const LearningRates& lrs,
                                                                double denominator) {
  std::vector<double> scales;
  scales.reserve(grouping_.groups.size());
  for (const ResolvedGroup& group : grouping_.groups) {
    const double mean_norm = norm(gradient, lrs, group.clipped_with) / denominator;
    scales.push_back(clip_factor(mean_norm, group.clip_norm) / denominator);
  }

  const std::vector<bool> moves = stepped(gradient, lrs);
  std::vector<Launch> launches;
  for (const std::size_t parameter : blocks_.order()) {
    if (!moves[parameter]) continue;
    const std::size_t group = grouping_.group_of[parameter];
    const Range blocks = blocks_.of(parameter);
    const StepInputs inputs{*lrs[group], scales[group], ++steps_[parameter]};
    const bool continues = !launches.empty() && launches.back().blocks.end == blocks.begin &&
                           launches.back().group == group && launches.back().inputs == inputs;
    if (!continues) launches.push_back({blocks, {}, group, inputs});
    launches.back().blocks.end = blocks.end;
    launches.back().parameters.push_back(parameter);
  }
  return launches;
}

void ShardedOptimizer::write_preconditioner(float* scales) const {
  for (std::size_t parameter = 0; parameter < steps_.size(); ++parameter) {
    const ResolvedGroup& group = grouping_.groups[grouping_.group_of[parameter]];
    const OptimizerStep kernel =
        group.frozen ? FillStep{0} : make_preconditioner(group.optimizer, steps_[parameter]);
    blocks_.step(kernel, blocks_.of(parameter), {.weights = scales, .second_moment = moment(1)});
  }
}

bool ShardedOptimizer::preconditions() const {
  return std::ranges::any_of(grouping_.group_of, [this](std::size_t index) {
    return !grouping_.groups[index].frozen && is_adam(grouping_.groups[index].optimizer);
  });
}

float* ShardedOptimizer::moment(std::size_t which, std::size_t packed_offset) const {
  return which < moments_.size() ? moments_[which].get() + packed_offset : nullptr;
}

void ShardedOptimizer::save(const SnapshotView& snapshot) const {
  for (std::size_t which = 0; which < moments_.size(); ++which) {
    workspace_.unpack(snapshot.moment(which), moment(which));
  }
  if (average_) average_->save(snapshot);
  if (workspace_.communicator.rank() == 0) std::ranges::copy(steps_, snapshot.steps());
}

void ShardedOptimizer::load(const SnapshotView& snapshot) {
  for (std::size_t which = 0; which < moments_.size(); ++which) {
    workspace_.pack(moment(which), snapshot.moment(which));
  }
  if (average_) average_->load(snapshot.average());
  std::copy_n(snapshot.steps(), steps_.size(), steps_.begin());
}

}  // namespace lockstep::replica

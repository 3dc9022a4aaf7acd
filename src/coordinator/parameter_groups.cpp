#include "src/coordinator/parameter_groups.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <set>

#include "src/support/require.hpp"

namespace lockstep {
namespace {

void require_fraction(std::string_view name, double value) {
  require(value >= 0 && value < 1, "{} must be at least 0 and below 1, not {}", name, value);
}

/// Without it, a weight whose gradient is zero would step by 0 / 0.
void require_eps(double eps) {
  require(static_cast<float>(eps) > 0, "eps must be above 0, not {}", eps);
}

void check(const Sgd& sgd) {
  require_at_least("the weight decay", sgd.weight_decay, 0);
  require_fraction("the momentum", sgd.momentum);
  require(!sgd.nesterov || sgd.momentum > 0, "Nesterov needs a momentum above 0");
}

template <replica::AnyAdam AdamOrAdamW>
void check(const AdamOrAdamW& adam) {
  require_at_least("the weight decay", adam.weight_decay, 0);
  require_fraction("beta1", adam.beta1);
  require_fraction("beta2", adam.beta2);
  require_eps(adam.eps);
}

void check(const Adagrad& adagrad) {
  require_at_least("the weight decay", adagrad.weight_decay, 0);
  require_at_least("lr_decay", adagrad.lr_decay, 0);
  require_at_least("initial_accumulator_value", adagrad.initial_accumulator_value, 0);
  require_eps(adagrad.eps);
}

void check(const ScheduleFreeAdamW& free) {
  check(AdamW{free.lr, free.beta1, free.beta2, free.eps, free.weight_decay});
  require(free.beta1 > 0, "Schedule-Free AdamW needs a beta1 above 0");
  require_at_least("warmup_steps", free.warmup_steps, 0);
}

void check(const CustomOptimizer& custom) {
  std::set<std::string> taken{"step", "average"};
  for (const std::string& name : custom.state) {
    require(taken.insert(name).second,
            "the optimizer '{}' cannot name an array '{}': that is taken", custom.rule, name);
  }
}

template <class... Values>
Properties fields_of(const char* kind, std::array<const char*, sizeof...(Values)> names,
                     const Values&... values) {
  Properties fields{{"optimizer", kind}};
  auto name = names.begin();
  (fields.emplace(fmt::format("optimizer.{}", *name++), fmt::to_string(values)), ...);
  return fields;
}

Properties fields_of(const Sgd& sgd) {
  return fields_of("sgd", {"lr", "momentum", "nesterov", "weight_decay"}, sgd.lr, sgd.momentum,
                   sgd.nesterov, sgd.weight_decay);
}

template <replica::AnyAdam AdamOrAdamW>
Properties fields_of(const AdamOrAdamW& adam) {
  return fields_of(std::is_same_v<AdamOrAdamW, Adam> ? "adam" : "adamw",
                   {"lr", "beta1", "beta2", "eps", "weight_decay", "amsgrad"}, adam.lr, adam.beta1,
                   adam.beta2, adam.eps, adam.weight_decay, adam.amsgrad);
}

Properties fields_of(const Adagrad& adagrad) {
  return fields_of(
      "adagrad", {"lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"}, adagrad.lr,
      adagrad.lr_decay, adagrad.weight_decay, adagrad.initial_accumulator_value, adagrad.eps);
}

Properties fields_of(const ScheduleFreeAdamW& free) {
  return fields_of("schedule_free_adamw",
                   {"lr", "beta1", "beta2", "eps", "weight_decay", "warmup_steps"}, free.lr,
                   free.beta1, free.beta2, free.eps, free.weight_decay, free.warmup_steps);
}

Properties fields_of(const CustomOptimizer& custom) {
  Properties fields = fields_of("custom", {"rule", "lr"}, custom.rule, custom.lr);
  for (const auto& [name, value] : custom.options)
    fields["optimizer.options." + name] = fmt::to_string(value);
  return fields;
}

double lr_of(const Optimizer& optimizer) {
  return std::visit([](const auto& options) { return options.lr; }, optimizer);
}

/// Only `*` is special, since brackets are common in parameter names.
bool matches(const std::string& pattern, const std::string& name) {
  std::string escaped;
  for (const char character : pattern) {
    if (character != '*') escaped += '\\';
    escaped += character;
  }
  return ::fnmatch(escaped.c_str(), name.c_str(), 0) == 0;
}

}  // namespace

ParameterGroups::ParameterGroups(const CoordinatorOptions& options)
    : named_(options.groups), average_decay_(options.average_decay) {
  require_fraction("average_decay", average_decay_);
  named_.insert(named_.begin(), {.name = "default", .clip_norm = options.clip_norm});
  for (const ParameterGroup& group : named_) {
    const std::size_t index = resolved_.size();
    require(index_of(group.name) == index, "two parameter groups are named '{}'", group.name);
    const replica::ResolvedGroup& added = resolved_.emplace_back(
        replica::ResolvedGroup{.optimizer = group.optimizer.value_or(options.optimizer),
                               .clip_norm = group.clip_norm.value_or(options.clip_norm),
                               .clipped_with = group.clip_norm ? index : 0,
                               .frozen = group.frozen});
    require_at_least("the clipping norm", added.clip_norm, 0);
    require_at_least("the learning rate", lr_of(added.optimizer), 0);
    std::visit([](const auto& optimizer) { check(optimizer); }, added.optimizer);
  }
  require(std::holds_alternative<AllReduce>(options.sync) || !is_schedule_free(),
          "Schedule-Free AdamW needs the default sync strategy, since no other mixes its state");
}

bool ParameterGroups::is_schedule_free() const {
  return std::ranges::any_of(resolved_, replica::is_schedule_free,
                             &replica::ResolvedGroup::optimizer);
}

replica::Grouping ParameterGroups::assign(const rpc::ModelOutline& outline) const {
  for (const replica::ResolvedGroup& group : resolved_) {
    const auto* custom = std::get_if<CustomOptimizer>(&group.optimizer);
    if (custom != nullptr) require_extension("optimizer", custom->rule, outline.optimizers);
  }

  const ModelSpec& model = outline.spec;
  std::vector<std::size_t> group_of(model.parameters.size(), 0);
  for (std::size_t group = 1; group < named_.size(); ++group) {
    for (const std::string& pattern : named_[group].parameters) {
      bool found = false;
      for (std::size_t i = 0; i < group_of.size(); ++i) {
        if (!matches(pattern, model.parameters[i].name)) continue;
        require(group_of[i] == 0 || group_of[i] == group, "'{}' is in both group '{}' and '{}'",
                model.parameters[i].name, named_[group_of[i]].name, named_[group].name);
        group_of[i] = group;
        found = true;
      }
      require(found, "'{}' in group '{}' matches no parameter", pattern, named_[group].name);
    }
  }
  return {resolved_, group_of, average_decay_};
}

rpc::Update ParameterGroups::request(const UpdateOptions& options) const {
  require_at_least("lr_scale", options.lr_scale, 0);
  const double denominator = options.grad_denom.value_or(1);
  require(std::isfinite(denominator) && denominator > 0, "grad_denom must be above 0, not {}",
          denominator);

  std::vector<double> lrs;
  lrs.reserve(resolved_.size());
  for (const replica::ResolvedGroup& group : resolved_) lrs.push_back(lr_of(group.optimizer));
  for (const auto& [name, lr] : options.lrs) {
    require_at_least("the learning rate", lr, 0);
    lrs[index_of(name)] = lr;
  }

  std::vector<double> scales(lrs.size(), options.lr_scale);
  for (const auto& [name, scale] : options.lr_scales) {
    require_at_least("lr_scale", scale, 0);
    scales[index_of(name)] = scale;
  }

  std::vector<bool> wanted(resolved_.size(), options.groups.empty());
  for (const std::string& name : options.groups) {
    require(!resolved_[index_of(name)].frozen, "group '{}' is frozen and cannot be stepped", name);
    wanted[index_of(name)] = true;
  }

  rpc::Update request{replica::LearningRates(lrs.size()), options.grad_denom};
  for (std::size_t i = 0; i < lrs.size(); ++i) {
    if (wanted[i] && !resolved_[i].frozen) request.lrs[i] = lrs[i] * scales[i];
  }
  return request;
}

Properties ParameterGroups::fields() const {
  Properties all;
  if (average_decay_ > 0) all["average_decay"] = fmt::to_string(average_decay_);
  for (std::size_t i = 0; i < named_.size(); ++i) {
    const replica::ResolvedGroup& group = resolved_[i];
    Properties own = std::visit([](const auto& each) { return fields_of(each); }, group.optimizer);
    if (group.frozen) own = {{"optimizer", "frozen"}};
    if (group.clipped_with == i) own["clip_norm"] = fmt::to_string(group.clip_norm);
    if (i > 0) own["parameters"] = fmt::to_string(fmt::join(named_[i].parameters, " "));
    const std::string prefix = i == 0 ? "" : fmt::format("groups.{}.", named_[i].name);
    for (const auto& [name, value] : own) all[prefix + name] = value;
  }
  return all;
}

std::size_t ParameterGroups::index_of(const std::string& name) const {
  const auto group = std::ranges::find(named_, name, &ParameterGroup::name);
  require(group != named_.end(), "no parameter group is named '{}'", name);
  return group - named_.begin();
}

}  // namespace lockstep

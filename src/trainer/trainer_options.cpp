#include "src/trainer/trainer_options.hpp"

#include <array>

#include "src/coordinator/parameter_groups.hpp"
#include "src/coordinator/sync/driver.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

/// Each count up to the limit is weighed at each choice.
constexpr int most_batches_to_choose = 65'536;

void check_steps(const TrainerOptions& options, const CoordinatorOptions& coordinator) {
  require(!options.steps.empty(), "an update needs at least one step");
  require(options.steps.front().every == 1, "the first step must be part of every update");
  const ParameterGroups groups(coordinator);
  UpdateOptions update;
  for (const auto& [group, schedule] : options.group_schedules) update.lr_scales[group] = 1;
  for (const Step& step : options.steps) {
    require_at_least("a step's `every`", step.every, 1);
    update.groups = step.groups;
    std::ignore = groups.request(update);
  }
}

void check_validation(const TrainerOptions& options, const CoordinatorOptions& coordinator) {
  require_at_least("patience", options.patience, 0);
  require_at_least("keep_best", options.keep_best, 0);
  require_at_least("min_delta", options.monitor.min_delta, 0);
  require_at_least("valid_interval_updates", options.valid_interval_updates, 0);
  require_at_least("valid_interval_epochs", options.valid_interval_epochs, 0);
  require(
      options.validated_weights == Weights::current || ParameterGroups(coordinator).has_average(),
      "validating the averaged weights needs an average_decay");
  require(
      options.patience == 0 || options.valid_interval_updates + options.valid_interval_epochs > 0,
      "patience needs an interval to validate at");
  if (options.validation != nullptr) return;
  require(options.patience == 0, "patience needs validation data");
  require(options.keep_best == 0, "keep_best needs validation data");
  require(!options.validate_first, "validate_first needs validation data");
}

/// It fills in the base and the rule if the noise is measured, and leaves all empty if not.
void settle_scaling(TrainerOptions& options, const CoordinatorOptions& coordinator) {
  auto& [base, rule, most, interval, replay] = options.scaling;
  if (!coordinator.measure_noise) {
    require(base == 0 && !rule.factor && most == 0 && replay.empty(),
            "scaling the batch size needs a coordinator with measure_noise");
    return;
  }
  require(options.steps.size() == 1,
          "the noise cannot be measured with several steps an update, since each has its own");
  if (base == 0) base = options.batches_per_update;
  require(base >= 1 && base <= options.batches_per_update,
          "the base of {} batches must be from 1 to the {} of an update; to run with fewer than a "
          "recipe has gains nothing, since a replica takes any number in a row",
          base, options.batches_per_update);
  require(most == 0 || (most >= options.batches_per_update && most <= most_batches_to_choose),
          "the most batches an update must be from the {} that the run starts with to {}, not {}",
          options.batches_per_update, most_batches_to_choose, most);
  require_at_least("choice_interval", interval, 1);
  require(rule.name.empty() == !rule.factor, "a scaling rule needs both a name and a factor");
  const bool adam = replica::is_adam(coordinator.optimizer);
  if (!rule.factor) rule = adam ? lr_scaling::adamscale() : lr_scaling::adascale();
}

/// All but its curve, which cannot be compared.
void add_schedule(const std::string& name, const Schedule& schedule, Properties& fields) {
  constexpr std::array units{"update", "batch", "epoch", "hand"};
  fields[name + ".per"] = units.at(static_cast<std::size_t>(schedule.per));
  if (!schedule.plateau) return;
  fields[name + ".plateau.factor"] = fmt::to_string(schedule.plateau->factor);
  fields[name + ".plateau.patience"] = fmt::to_string(schedule.plateau->patience);
  fields[name + ".plateau.threshold"] = fmt::to_string(schedule.plateau->threshold);
  fields[name + ".plateau.cooldown"] = fmt::to_string(schedule.plateau->cooldown);
  fields[name + ".plateau.floor"] = fmt::to_string(schedule.plateau->floor);
}

void add_steps(const std::vector<Step>& steps, Properties& fields) {
  if (steps.size() == 1 && steps[0].objective.empty() && steps[0].groups.empty()) return;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const std::string name = fmt::format("steps.{}", i + 1);
    fields[name + ".objective"] = steps[i].objective;
    fields[name + ".groups"] = fmt::to_string(fmt::join(steps[i].groups, ", "));
    fields[name + ".every"] = fmt::to_string(steps[i].every);
  }
}

}  // namespace

void check_sync(const TrainerOptions& options, const Coordinator& replicas) {
  const SyncDriver sync = SyncDriver::of(replicas.options());
  if (sync.overlaps_updates) {
    require(options.steps.size() == 1,
            "asynchronous training cannot take several steps an update, since a step would not see "
            "the weights that the one before has left");
  } else if (sync.local_weights) {
    const auto count = std::ssize(replicas.replicas());
    require(count <= options.batches_per_update,
            "{} replicas that step by themselves need at least {} batches an update, not {}; one "
            "without a batch would only hold the mean back",
            count, count, options.batches_per_update);
  }
}

TrainerOptions checked(TrainerOptions options, const Coordinator& replicas) {
  require(!options.directory.empty(), "the trainer needs a directory for its checkpoints");
  require_at_least("batches_per_update", options.batches_per_update, 1);
  require_at_least("max_updates", options.max_updates, 0);
  require_at_least("max_epochs", options.max_epochs, 0);
  require_at_least("save_interval_updates", options.save_interval_updates, 0);
  require_at_least("save_interval_epochs", options.save_interval_epochs, 0);
  require_at_least("keep_last", options.keep_last, 0);
  require_at_least("max_restarts", options.max_restarts, 0);
  require_at_least("snapshot_interval", options.snapshot_interval.count(), 0);
  check_steps(options, replicas.options());
  check_validation(options, replicas.options());
  check_sync(options, replicas);
  settle_scaling(options, replicas.options());
  return options;
}

Properties trainer_fields(const TrainerOptions& options, const DataSource& data) {
  Properties fields;
  if (!data.description().empty()) fields["data"] = data.description();
  add_steps(options.steps, fields);
  if (options.schedule.per != Per::update || options.schedule.plateau)
    add_schedule("schedule", options.schedule, fields);
  for (const auto& [group, schedule] : options.group_schedules) {
    add_schedule(fmt::format("groups.{}.schedule", group), schedule, fields);
  }
  if (const BatchScaling& scaling = options.scaling; scaling.rule.factor) {
    fields["scaling.rule"] = scaling.rule.name;
    fields["scaling.base_batches"] = fmt::to_string(scaling.base_batches);
    fields["scaling.journal"] = fmt::to_string(scaling.max_batches > 0 || !scaling.replay.empty());
  }
  const bool averaged = options.validated_weights == Weights::averaged;
  if (const Monitor& monitor = options.monitor;
      monitor.maximize || !monitor.metric.empty() || averaged) {
    fields["monitor.metric"] = monitor.metric;
    fields["monitor.best"] = monitor.maximize ? "highest" : "lowest";
    fields["monitor.weights"] = averaged ? "averaged" : "current";
  }
  return fields;
}

}  // namespace lockstep

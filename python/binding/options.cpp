// The classes that options are made of, and the two sets of options that Python fills in by name.

#include <chrono>

#include "python/binding/conversion/records.hpp"
#include "python/binding/parts.hpp"

namespace lockstep::python {
namespace {

using namespace nb::literals;

// The rules of a user's own are for C++ alone.
using BuiltInOptimizer = std::variant<Sgd, Adam, AdamW, Adagrad, ScheduleFreeAdamW>;
using BuiltInSync = std::variant<AllReduce, LocalSgd, Gossip, Asynchronous>;

template <class Wider, class Variant>
Wider widened(const Variant& variant) {
  return std::visit([](const auto& chosen) { return Wider(chosen); }, variant);
}

std::optional<BuiltInOptimizer> optimizer_of(const ParameterGroup& group) {
  if (!group.optimizer) return std::nullopt;
  return std::visit(
      []<class Rule>(const Rule& rule) -> std::optional<BuiltInOptimizer> {
        if constexpr (!std::is_same_v<Rule, CustomOptimizer>) return rule;
        return std::nullopt;
      },
      *group.optimizer);
}

template <class T>
void bind_adam(nb::module_& module, const char* name, const char* doc, const auto& last_field) {
  const Field betas{
      "betas", [](const T& adam) { return std::pair(adam.beta1, adam.beta2); },
      [](T& adam, std::pair<double, double> both) { std::tie(adam.beta1, adam.beta2) = both; }};
  options<T>(module, name, doc, field("lr", &T::lr), betas, field("eps", &T::eps),
             field("weight_decay", &T::weight_decay), last_field);
}

void bind_optimizers(nb::module_& module) {
  options<Sgd>(module, "SGD", "The update rule of `torch.optim.SGD`.", field("lr", &Sgd::lr),
               field("momentum", &Sgd::momentum), field("nesterov", &Sgd::nesterov),
               field("weight_decay", &Sgd::weight_decay));
  bind_adam<Adam>(module, "Adam", "The update rule of `torch.optim.Adam`.",
                  field("amsgrad", &Adam::amsgrad));
  bind_adam<AdamW>(module, "AdamW", "The update rule of `torch.optim.AdamW`.",
                   field("amsgrad", &AdamW::amsgrad));
  bind_adam<ScheduleFreeAdamW>(module, "ScheduleFreeAdamW",
                               "Schedule-Free AdamW. The model to keep is the averaged one.",
                               field("warmup_steps", &ScheduleFreeAdamW::warmup_steps));
  options<Adagrad>(module, "Adagrad", "The update rule of `torch.optim.Adagrad`.",
                   field("lr", &Adagrad::lr), field("lr_decay", &Adagrad::lr_decay),
                   field("weight_decay", &Adagrad::weight_decay),
                   field("initial_accumulator_value", &Adagrad::initial_accumulator_value),
                   field("eps", &Adagrad::eps));

  const Field optimizer{"optimizer", optimizer_of,
                        [](ParameterGroup& group, const std::optional<BuiltInOptimizer>& rule) {
                          if (rule) group.optimizer = widened<Optimizer>(*rule);
                        }};
  options<ParameterGroup>(
      module, "ParameterGroup",
      "Parameters with an optimizer or a clipping of their own.\n\n"
      "`parameters` are names of trainable parameters, in which `*` stands for any text.",
      field("name", &ParameterGroup::name), field("parameters", &ParameterGroup::parameters),
      optimizer, field("clip_norm", &ParameterGroup::clip_norm));
  options<LossScaling>(module, "LossScaling", "How the loss is scaled under the precision fp16.",
                       field("initial", &LossScaling::initial),
                       field("growth_interval", &LossScaling::growth_interval),
                       field("minimum", &LossScaling::minimum));
}

void bind_strategies(nb::module_& module) {
  options<AllReduce>(module, "AllReduce",
                     "Adds up the gradients. Only this gives the same bits on any replica count.");
  options<LocalSgd>(module, "LocalSGD",
                    "Each replica steps by itself, and all take the mean every `period` updates.",
                    field("period", &LocalSgd::period));
  options<Gossip>(module, "Gossip", "As `LocalSGD`, but each takes the mean with its neighbours.",
                  field("period", &Gossip::period), field("graph", &Gossip::graph),
                  field("overlap", &Gossip::overlap));
  options<Asynchronous>(module, "Asynchronous",
                        "Each update goes to the next free replica. The bits depend on the timing.",
                        field("max_staleness", &Asynchronous::max_staleness));
}

void bind_trainer_parts(nb::module_& module) {
  options<Step>(
      module, "Step",
      "One pass over an update's batches with the loss `objective`, and a step of `groups`.",
      field("objective", &Step::objective), field("groups", &Step::groups),
      field("every", &Step::every));
  options<Monitor>(module, "Monitor", "The metric that ranks validations. Empty is the mean loss.",
                   field("metric", &Monitor::metric), field("maximize", &Monitor::maximize),
                   field("min_delta", &Monitor::min_delta));
  options<WarmStart>(module, "WarmStart", "The checkpoint that a new run takes its weights from.",
                     field("checkpoint", &WarmStart::checkpoint),
                     field("with_optimizer", &WarmStart::with_optimizer));
  options<BatchScaling>(
      module, "BatchScaling",
      "Follows a recipe of `base_batches` an update with more. It needs `measure_noise`.",
      field("base_batches", &BatchScaling::base_batches),
      field("max_batches", &BatchScaling::max_batches),
      field("choice_interval", &BatchScaling::choice_interval),
      Field{"replay",
            [](const BatchScaling& scaling) {
              return scaling.replay.empty() ? std::nullopt : std::optional(scaling.replay);
            },
            [](BatchScaling& scaling, const std::optional<std::filesystem::path>& path) {
              scaling.replay = path.value_or("");
            }});
}

void bind_schedules(nb::module_& module) {
  options<Plateau>(module, "Plateau", "The options of `ReduceLROnPlateau`, with `floor` a factor.",
                   field("factor", &Plateau::factor), field("patience", &Plateau::patience),
                   field("threshold", &Plateau::threshold), field("cooldown", &Plateau::cooldown),
                   field("floor", &Plateau::floor));
  nb::class_<Schedule>(module, "Schedule")
      .def(nb::init<std::function<double(std::int64_t)>>(), "curve"_a)
      .def("__call__", &Schedule::operator(), "step"_a)
      .def("stepped", &Schedule::stepped, "unit"_a);
  module.def("constant", schedule::constant)
      .def("inverse_sqrt", schedule::inverse_sqrt)
      .def("noam", schedule::noam)
      .def("cosine", schedule::cosine)
      .def("reduce_on_plateau", schedule::reduce_on_plateau);
}

/// Sets one option, and returns whether the value was of its type.
template <class Options>
using Setter = std::function<bool(Options&, nb::handle)>;

/// For an option that Python gives as a `Given`.
template <class Given, class Options, class Value, class Convert>
Setter<Options> setter(Value Options::* member, Convert convert) {
  return [=](Options& options, nb::handle value) {
    Given given;
    if (!nb::try_cast(value, given)) return false;
    options.*member = convert(std::move(given));
    return true;
  };
}

template <class Options, class Value>
Setter<Options> setter(Value Options::* member) {
  return setter<Value>(member, std::identity());
}

using PythonReducer = std::function<double(std::vector<double>, std::vector<std::int64_t>)>;
using NamedReducers = std::map<std::string, std::variant<std::string, PythonReducer>>;

Reducer reducer_of(const std::string& name) {
  const Reducers known{
      {"sum", reduce::sum}, {"mean", reduce::mean}, {"min", reduce::min}, {"max", reduce::max}};
  if (known.contains(name)) return known.at(name);
  throw UsageError("a reducer must be 'sum', 'mean', 'min', 'max' or a function, not '" + name +
                   "'");
}

Reducer reducer_of(const PythonReducer& function) {
  return [function](std::span<const Measurement> measurements) {
    std::vector<double> values;
    std::vector<std::int64_t> weights;
    for (const auto& [value, weight] : measurements) {
      values.push_back(value);
      weights.push_back(weight);
    }
    return function(std::move(values), std::move(weights));
  };
}

Reducers reducers_of(const NamedReducers& given) {
  Reducers reducers;
  for (const auto& [metric, how] : given) {
    reducers[metric] = std::visit([](const auto& each) { return reducer_of(each); }, how);
  }
  return reducers;
}

template <class Options>
nb::class_<Options> bind_by_name(nb::module_& module, const char* name,
                                 std::map<std::string, Setter<Options>> setters) {
  return nb::class_<Options>(module, name)
      .def(nb::init<>())
      .def(
          "set",
          [setters = std::move(setters)](Options& self, const std::string& option,
                                         nb::handle value) {
            return setters.at(option)(self, value);
          },
          "option"_a, "value"_a.none(), "Returns whether the value was of the option's type.");
}

void bind_coordinator_options(nb::module_& module) {
  using O = CoordinatorOptions;
  bind_by_name<O>(
      module, "CoordinatorOptions",
      {{"seed", setter(&O::seed)},
       {"optimizer", setter<BuiltInOptimizer>(&O::optimizer, widened<Optimizer, BuiltInOptimizer>)},
       {"clip_norm", setter(&O::clip_norm)},
       {"groups", setter(&O::groups)},
       {"average_decay", setter(&O::average_decay)},
       {"reducers", setter<NamedReducers>(&O::reducers, reducers_of)},
       {"precision", setter(&O::precision)},
       {"loss_scaling", setter(&O::loss_scaling)},
       {"reduction", setter(&O::reduction)},
       {"sync", setter<BuiltInSync>(&O::sync, widened<Sync, BuiltInSync>)},
       {"compression", setter(&O::compression)},
       {"premultiplier", setter(&O::premultiplier)},
       {"topk_ratio", setter(&O::topk_ratio)},
       {"measure_noise", setter(&O::measure_noise)},
       {"devices", setter(&O::devices)},
       {"replicas", setter(&O::replicas)},
       {"threads", setter(&O::threads)},
       {"bucket_bytes", setter(&O::bucket_bytes)},
       {"comm_streams", setter(&O::comm_streams)},
       {"timeout", setter<double>(&O::timeout, from_seconds)},
       {"worker_program", setter(&O::worker_program)},
       {"worker_arguments", setter(&O::worker_arguments)},
       {"worker_environment", setter(&O::worker_environment)}})
      .def_ro("seed", &O::seed);
}

void bind_trainer_options(nb::module_& module) {
  using O = TrainerOptions;
  bind_by_name<O>(module, "TrainerOptions",
                  {{"out", setter(&O::directory)},
                   {"batches_per_update", setter(&O::batches_per_update)},
                   {"scaling", setter(&O::scaling)},
                   {"steps", setter(&O::steps)},
                   {"schedule", setter(&O::schedule)},
                   {"group_schedules", setter(&O::group_schedules)},
                   {"max_updates", setter(&O::max_updates)},
                   {"max_epochs", setter(&O::max_epochs)},
                   {"patience", setter(&O::patience)},
                   {"monitor", setter(&O::monitor)},
                   {"validated_weights", setter(&O::validated_weights)},
                   {"validate_first", setter(&O::validate_first)},
                   {"valid_interval_updates", setter(&O::valid_interval_updates)},
                   {"valid_interval_epochs", setter(&O::valid_interval_epochs)},
                   {"save_interval_updates", setter(&O::save_interval_updates)},
                   {"save_interval_epochs", setter(&O::save_interval_epochs)},
                   {"keep_last", setter(&O::keep_last)},
                   {"keep_best", setter(&O::keep_best)},
                   {"warm_start", setter(&O::warm_start)},
                   {"snapshot_interval", setter<double>(&O::snapshot_interval, from_seconds)},
                   {"snapshots_on_disk", setter(&O::snapshots_on_disk)},
                   {"max_restarts", setter(&O::max_restarts)},
                   {"on_out_of_memory", setter(&O::on_out_of_memory)},
                   {"settings", setter(&O::settings)}});
}

}  // namespace

std::chrono::milliseconds from_seconds(double seconds) {
  constexpr double decades = 1e9;
  const std::chrono::duration<double> bounded(seconds > -1 ? std::min(seconds, decades) : -1);
  return std::chrono::ceil<std::chrono::milliseconds>(bounded);
}

void bind_options(nb::module_& module) {
  bind_optimizers(module);
  bind_strategies(module);
  bind_trainer_parts(module);
  bind_schedules(module);
  bind_coordinator_options(module);
  bind_trainer_options(module);
}

}  // namespace lockstep::python

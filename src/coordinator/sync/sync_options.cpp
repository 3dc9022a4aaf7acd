#include "src/coordinator/sync/sync_options.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "src/support/require.hpp"

namespace lockstep {
namespace {

void check_strategy(const AllReduce& /*strategy*/, const CoordinatorOptions& /*options*/) {}

void check_strategy(const Asynchronous& strategy, const CoordinatorOptions& options) {
  require_at_least("max_staleness", strategy.max_staleness, 0);
  require(options.precision != Precision::fp16,
          "asynchronous training cannot use fp16, whose loss scale needs all replicas to agree on "
          "each update; use bf16");
  require(options.compression == Compression::none,
          "asynchronous training cannot compress, since a rounded push would lose part of a step");
  require(options.comm_streams == 1,
          "asynchronous training has no use for more streams: it goes through host memory");
  require(options.average_decay == 0,
          "asynchronous training cannot keep a moving average, since no replica sees every step");
}

void check_strategy(const CustomSync& strategy, const CoordinatorOptions& /*options*/) {
  require_at_least("the sync period", strategy.period, 1);
  std::set<std::string> names{"origin"};
  for (const std::string& name : strategy.state) {
    require(!name.empty() && name.find('.') == std::string::npos && names.insert(name).second,
            "the sync rule '{}' cannot keep an array named '{}'; the names must differ from each "
            "other and from 'origin', and have no dot",
            strategy.rule, name);
  }
}

void check_strategy(const auto& periodic, const CoordinatorOptions& /*options*/) {
  require_at_least("the sync period", periodic.period, 1);
}

std::string describe_strategy(const AllReduce& /*strategy*/) { return ""; }
std::string describe_strategy(const Asynchronous& /*strategy*/) { return "async"; }

std::string describe_strategy(const LocalSgd& strategy) {
  return fmt::format("local every {}", strategy.period);
}

std::string describe_strategy(const Gossip& strategy) {
  constexpr std::array graphs{"ring", "exponential", "complete"};
  return fmt::format("gossip every {} on the {} graph{}", strategy.period,
                     graphs.at(static_cast<std::size_t>(strategy.graph)),
                     strategy.overlap ? ", overlapped" : "");
}

std::string describe_strategy(const CustomSync& strategy) {
  std::string text = fmt::format("the rule {} every {} with [{}]", strategy.rule, strategy.period,
                                 fmt::join(strategy.state, ", "));
  for (const auto& [name, value] : strategy.options) text += fmt::format(" {}={}", name, value);
  return text;
}

}  // namespace

rpc::SyncPlan sync_plan_of(const CoordinatorOptions& options) {
  std::visit([&](const auto& strategy) { check_strategy(strategy, options); }, options.sync);
  require(std::isnormal(static_cast<float>(options.premultiplier)) && options.premultiplier > 0,
          "the premultiplier must be above 0 and within a float's range, not {}",
          options.premultiplier);
  require(options.premultiplier == 1 || options.compression != Compression::none,
          "a premultiplier only keeps a compressed exchange in range, and there is no compression");
  require(!options.measure_noise ||
              (describe_sync(options).empty() && options.reduction == Reduction::ordered),
          "measuring the noise needs each batch's own gradient at the same weights, which only the "
          "ordered reduction keeps, with no other sync strategy and no compression");
  return {options.sync, options.compression, options.premultiplier};
}

void require_rule(const rpc::SyncPlan& plan, const rpc::ModelOutline& outline) {
  const auto* custom = std::get_if<CustomSync>(&plan.strategy);
  if (custom == nullptr) return;
  require(std::ranges::count(outline.sync_rules, custom->rule) > 0,
          "the model has no sync rule named '{}'; it has [{}]", custom->rule,
          fmt::join(outline.sync_rules, ", "));
}

Properties describe_sync(const CoordinatorOptions& options) {
  Properties all;
  if (!uses<AllReduce>(options)) {
    all["sync"] =
        std::visit([](const auto& strategy) { return describe_strategy(strategy); }, options.sync);
  }
  // The premultiplier is left out too: changing it is the way on after an overflow.
  if (options.compression != Compression::none) {
    all["compression"] = options.compression == Compression::fp16 ? "fp16" : "bf16";
  }
  return all;
}

}  // namespace lockstep

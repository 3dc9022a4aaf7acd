#include "src/coordinator/sync/driver.hpp"

#include <array>
#include <set>

#include "src/support/require.hpp"

namespace lockstep {
namespace {

SyncDriver periodic(const char* name, std::int64_t period, Properties fields = {}) {
  require_at_least("the sync period", period, 1);
  fields.insert({{"sync", name}, {"sync.period", fmt::to_string(period)}});
  return {fields};
}

SyncDriver driver_for(const AllReduce& /*strategy*/, const CoordinatorOptions& /*options*/) {
  return {.local_weights = false};
}

SyncDriver driver_for(const LocalSgd& strategy, const CoordinatorOptions& /*options*/) {
  return periodic("local", strategy.period);
}

SyncDriver driver_for(const Gossip& strategy, const CoordinatorOptions& /*options*/) {
  constexpr std::array graphs{"ring", "exponential", "complete"};
  return periodic("gossip", strategy.period,
                  {{"sync.graph", graphs.at(static_cast<std::size_t>(strategy.graph))},
                   {"sync.overlap", fmt::to_string(strategy.overlap)}});
}

SyncDriver driver_for(const CustomSync& strategy, const CoordinatorOptions& /*options*/) {
  std::set<std::string> names{"origin"};
  for (const std::string& name : strategy.state) {
    require(!name.empty() && name.find('.') == std::string::npos && names.insert(name).second,
            "the sync rule '{}' cannot keep an array named '{}'; the names must differ from each "
            "other and from 'origin', and have no dot",
            strategy.rule, name);
  }
  Properties fields{{"sync.rule", strategy.rule},
                    {"sync.state", fmt::to_string(fmt::join(strategy.state, ", "))}};
  for (const auto& [name, value] : strategy.options)
    fields["sync.options." + name] = fmt::to_string(value);
  return periodic("custom", strategy.period, fields);
}

}  // namespace

SyncDriver SyncDriver::of(const CoordinatorOptions& options) {
  SyncDriver driver =
      std::visit([&](const auto& strategy) { return driver_for(strategy, options); }, options.sync);
  // The premultiplier is no field: changing it is the way on after an overflow.
  if (options.compression != Compression::none) {
    constexpr std::array names{"none", "fp16", "bf16", "topk", "onebit"};
    const char* name = names.at(static_cast<std::size_t>(options.compression));
    driver.fields["compression"] = name;
    require(rounds(options.compression) || std::holds_alternative<AllReduce>(options.sync),
            "the compression {} is for gradients, which only the strategy allreduce exchanges",
            name);
  }
  require(options.topk_ratio > 0 && options.topk_ratio <= 1,
          "topk_ratio must be above 0 and at most 1, not {}", options.topk_ratio);
  if (options.compression == Compression::top_k) {
    driver.fields["compression.ratio"] = fmt::to_string(options.topk_ratio);
  }
  require(std::isnormal(static_cast<float>(options.premultiplier)) && options.premultiplier > 0,
          "the premultiplier must be above 0 and within a float's range, not {}",
          options.premultiplier);
  require(options.premultiplier == 1 || rounds(options.compression),
          "a premultiplier only keeps a compressed exchange in range, and there is no compression "
          "to fp16 or bf16");
  require(
      !options.measure_noise || (driver.fields.empty() && options.reduction == Reduction::ordered),
      "measuring the noise needs each batch's own gradient at the same weights, which only the "
      "ordered reduction keeps, with no other sync strategy and no compression");
  return driver;
}

}  // namespace lockstep

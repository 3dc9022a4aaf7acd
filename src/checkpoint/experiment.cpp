#include "src/checkpoint/experiment.hpp"

#include <fmt/format.h>

#include <vector>

#include "src/checkpoint/sections.hpp"
#include "src/coordinator/numerics.hpp"
#include "src/coordinator/parameter_groups.hpp"
#include "src/coordinator/sync/sync_options.hpp"

namespace lockstep {
namespace {

Properties experiment_of(const Checkpoint& checkpoint) {
  Properties all{{"seed", std::to_string(checkpoint.seed)}};
  for (const char* name : {"options", "settings"}) all.merge(section_of(checkpoint, name));
  return all;
}

std::string differences(Properties before, Properties now) {
  for (const auto& [name, value] : now) before.emplace(name, "not set");
  std::vector<std::string> all;
  for (const auto& [name, was] : before) {
    const std::string& is = now.emplace(name, "not set").first->second;
    if (was != is) all.push_back(fmt::format("{} was '{}' and is now '{}'", name, was, is));
  }
  return fmt::to_string(fmt::join(all, ", "));
}

}  // namespace

Properties describe_options(const CoordinatorOptions& options) {
  Properties all = ParameterGroups(options).describe();
  all.merge(describe_numerics(options));
  all.merge(describe_sync(options));
  return all;
}

Properties describe_platform(const CoordinatorOptions& options, const std::string& hardware,
                             int replicas) {
  Properties all{{"lockstep", LOCKSTEP_VERSION},
                 {"compiler", LOCKSTEP_COMPILER},
                 {"hardware", hardware},
                 {"threads", std::to_string(options.threads)}};
  if (!describe_sync(options).empty()) all["replicas"] = std::to_string(replicas);
  if (options.compression != Compression::none) {
    all["premultiplier"] = fmt::to_string(options.premultiplier);
  }
  return all;
}

bool has_strategy_of(const Checkpoint& checkpoint, const CoordinatorOptions& options) {
  Properties then = section_of(checkpoint, "options");
  Properties now = describe_sync(options);
  return then["sync"] == now["sync"] && then["compression"] == now["compression"];
}

std::string experiment_change(const Checkpoint& before, const Checkpoint& now) {
  return differences(experiment_of(before), experiment_of(now));
}

std::string platform_change(const Checkpoint& before, const Checkpoint& now) {
  return differences(section_of(before, "platform"), section_of(now, "platform"));
}

}  // namespace lockstep

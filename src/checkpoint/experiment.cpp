#include "src/checkpoint/experiment.hpp"

#include "src/checkpoint/sections.hpp"

namespace lockstep {
namespace {

void list_changes(Properties before, Properties now, std::vector<std::string>& changes) {
  for (const auto& [name, value] : now) before.emplace(name, "not set");
  for (const auto& [name, was] : before) {
    const std::string& is = now.emplace(name, "not set").first->second;
    if (was != is) changes.push_back(fmt::format("{} was '{}' and is now '{}'", name, was, is));
  }
}

}  // namespace

std::string experiment_change(const Checkpoint& before, const Checkpoint& now) {
  std::vector<std::string> changes;
  list_changes({{"seed", fmt::to_string(before.seed)}}, {{"seed", fmt::to_string(now.seed)}},
               changes);
  for (const char* name : {"options", "trainer", "settings"}) {
    list_changes(section_of(before, name), section_of(now, name), changes);
  }
  return fmt::to_string(fmt::join(changes, ", "));
}

std::string platform_change(const Checkpoint& before, const Checkpoint& now) {
  std::vector<std::string> changes;
  list_changes(section_of(before, "platform"), section_of(now, "platform"), changes);
  return fmt::to_string(fmt::join(changes, ", "));
}

}  // namespace lockstep

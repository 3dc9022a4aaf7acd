#include "src/checkpoint/experiment.hpp"

#include <xxhash.h>

#include <nlohmann/json.hpp>

#include "src/checkpoint/sections.hpp"
#include "src/support/escape.hpp"

namespace lockstep {
namespace {

bool fits_a_manifest(const std::string& value) {
  constexpr std::size_t most_bytes = 64 << 10;  // Stored fields depend on it, so it cannot change.
  if (value.size() > most_bytes) return false;
  try {
    std::ignore = nlohmann::json(value).dump();
    return true;
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

std::string field_for(const std::string& value) {
  if (fits_a_manifest(value)) return value;
  return fmt::format("xxh3:{:016x}", XXH3_64bits(value.data(), value.size()));
}

/// For a message: `value` on one line, and if it is long, only the part around `place`.
std::string excerpt_of(const std::string& value, std::size_t place) {
  constexpr std::size_t most_bytes = 120;
  const auto character_at = [&](std::size_t byte) {
    while (byte < value.size() && (value[byte] & 0xc0) == 0x80) ++byte;
    return std::min(byte, value.size());
  };
  const bool from_start = value.size() <= most_bytes || place <= most_bytes / 2;
  const std::size_t begin = from_start ? 0 : character_at(place - most_bytes / 2);
  const std::size_t end = character_at(begin + most_bytes);
  return (begin > 0 ? "..." : "") + escape_controls(value.substr(begin, end - begin)) +
         (end < value.size() ? "..." : "");
}

void list_changes(Properties before, Properties now, std::vector<std::string>& changes,
                  std::string_view before_name = {}) {
  for (const auto& [name, value] : now) before.emplace(name, "not set");
  for (const auto& [name, was] : before) {
    const std::string& is = now.emplace(name, "not set").first->second;
    if (was == is) continue;
    const std::size_t place = std::ranges::mismatch(was, is).in1 - was.begin();
    changes.push_back(fmt::format("{}{} was '{}' and is now '{}'", before_name, name,
                                  excerpt_of(was, place), excerpt_of(is, place)));
  }
}

void list_model_changes(Properties before, Properties now, std::vector<std::string>& changes) {
  if (before.empty()) return;  // The first release did not record the model.
  // A program may take up an identity in the middle of a run, to get past a harmless change.
  if (before.contains("config") && !now.contains("config")) {
    before = {{"name", before["name"]}};
    now = {{"name", now["name"]}};
  }
  list_changes(std::move(before), std::move(now), changes, "model.");
}

struct Platforms {
  Properties was;
  Properties is;
};

Platforms platforms_of(const Checkpoint& before, const Checkpoint& now) {
  Platforms both{section_of(before, "platform"), section_of(now, "platform")};
  // Older checkpoints do not tell.
  for (const char* name : {"environment", "processor"}) {
    if (!both.was.contains(name)) both.is.erase(name);
  }
  return both;
}

/// Removes the field. It is empty if there was none.
std::string take_field(Properties& fields, const std::string& name) {
  const auto field = fields.extract(name);
  return field ? field.mapped() : "";
}

Arithmetic take_arithmetic(Properties& platform) {
  return {take_field(platform, "arithmetic"), take_field(platform, "portable") == "true"};
}

std::string shown(const Arithmetic& arithmetic) {
  return arithmetic.name.empty() ? "an unnamed one" : "'" + excerpt_of(arithmetic.name, 0) + "'";
}

}  // namespace

Properties model_fields(const ModelChoice& model) {
  Properties fields{{"name", field_for(model.name)}};
  if (model.identity.empty()) fields["config"] = field_for(model.config);
  for (const auto& [name, value] : model.identity) fields["identity." + name] = field_for(value);
  return fields;
}

Properties arithmetic_fields(const Arithmetic& arithmetic) {
  if (arithmetic.name.empty()) return {};
  return {{"arithmetic", field_for(arithmetic.name)},
          {"portable", fmt::to_string(arithmetic.portable)}};
}

std::string experiment_change(const Checkpoint& before, const Checkpoint& now,
                              std::span<const std::string> ignored) {
  const auto heeded = [ignored](Properties fields) {
    for (const std::string_view pattern : ignored) {
      std::erase_if(fields, [pattern](const auto& field) {
        return pattern.ends_with('*')
                   ? field.first.starts_with(pattern.substr(0, pattern.size() - 1))
                   : field.first == pattern;
      });
    }
    return fields;
  };
  std::vector<std::string> changes;
  list_changes({{"seed", fmt::to_string(before.seed)}}, {{"seed", fmt::to_string(now.seed)}},
               changes);
  for (const char* name : {"options", "trainer", "settings"}) {
    list_changes(heeded(section_of(before, name)), heeded(section_of(now, name)), changes);
  }
  list_model_changes(section_of(before, "model"), section_of(now, "model"), changes);
  return fmt::to_string(fmt::join(changes, ", "));
}

std::string platform_change(const Checkpoint& before, const Checkpoint& now) {
  auto [was, is] = platforms_of(before, now);
  const Arithmetic earlier = take_arithmetic(was);
  const Arithmetic current = take_arithmetic(is);
  std::vector<std::string> changes;
  if (earlier.name != current.name) {
    changes.push_back(fmt::format("the model's arithmetic has changed from {} to {}",
                                  shown(earlier), shown(current)));
  }
  if (earlier.portable && current.portable) {
    for (const char* name : {"compiler", "hardware", "processor", "environment", "threads"}) {
      was.erase(name);
      is.erase(name);
    }
  }
  list_changes(was, is, changes);
  return fmt::to_string(fmt::join(changes, ", "));
}

std::string arithmetic_difference(const Computation& coordinator, const Computation& other) {
  Properties ours = arithmetic_fields(coordinator.arithmetic);
  Properties theirs = arithmetic_fields(other.arithmetic);
  if (!coordinator.arithmetic.portable || !other.arithmetic.portable) {
    ours.insert(coordinator.platform.begin(), coordinator.platform.end());
    theirs.insert(other.platform.begin(), other.platform.end());
  }
  std::vector<std::string> differences;
  for (const auto& [name, value] : theirs) ours.emplace(name, "not set");
  for (const auto& [name, value] : ours) {
    const std::string& its = theirs.emplace(name, "not set").first->second;
    if (its == value) continue;
    differences.push_back(fmt::format("'{}' is '{}' there and '{}' on the coordinator", name,
                                      excerpt_of(its, 0), excerpt_of(value, 0)));
  }
  return fmt::to_string(fmt::join(differences, ", "));
}

bool same_platform(const Checkpoint& before, const Checkpoint& now) {
  const auto [was, is] = platforms_of(before, now);
  return was == is;
}

}  // namespace lockstep

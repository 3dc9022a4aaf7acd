#pragma once

#include <string>
#include <vector>

/// YAML files that map flags' names to their values.
namespace lockstep::cli {

struct Setting {
  std::string name;
  std::vector<std::string> values{};  ///< None if it is not set.
  bool is_list = false;
  int line = 0;
  /// Whether its values are maps, such as "{epochs: 2}". Each is the text of a config of its own.
  bool has_maps = false;
};

/// An underscore in a name counts as a hyphen. Throws `UsageError` with the path and the line.
std::vector<Setting> read_config(const std::string& path);

/// The same for a config's text. `name` is for errors.
std::vector<Setting> parse_config(const std::string& contents, const std::string& name);

/// Each value is read back as the same bytes, whatever they are.
std::string to_yaml(const std::vector<Setting>& settings);

/// The same on one line, in braces.
std::string to_yaml_map(const std::vector<Setting>& settings);

}  // namespace lockstep::cli

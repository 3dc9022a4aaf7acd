#include "apps/cli/flags/config_file.hpp"

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "apps/text/lines.hpp"
#include "lockstep/error.hpp"

namespace lockstep::cli {
namespace {

[[noreturn]] void refuse_at(const YAML::Node& node, const std::string& problem) {
  throw YAML::Exception(node.Mark(), problem);
}

/// Unlike lines of text, it keeps its indentation.
std::string contents_of(const std::string& path) {
  const std::string name = text::name_of(path);
  const text::Chunks chunks = text::to_plain_text(text::read_chunks(path, name), name);
  std::string contents;
  for (std::string chunk; !(chunk = chunks()).empty();) {
    contents += chunk;
    if (contents.size() > text::max_line_bytes) {
      throw UsageError(fmt::format("{} is too large to be a config", name));
    }
  }
  return contents;
}

Setting setting_of(const YAML::Node& key, const YAML::Node& value) {
  Setting setting{key.Scalar(), {}, value.IsSequence(), key.Mark().line + 1};
  std::ranges::replace(setting.name, '_', '-');
  const auto add = [&](const YAML::Node& item) {
    if (!item.IsScalar()) refuse_at(key, setting.name + " needs a value, or a list of values");
    setting.values.push_back(item.Scalar());
  };
  if (value.IsSequence()) {
    for (const YAML::Node& item : value) add(item);
  } else if (!value.IsNull()) {
    add(value);
  }
  return setting;
}

}  // namespace

std::vector<Setting> read_config(const std::string& path) try {
  const std::string contents = contents_of(path);
  const YAML::Node root = YAML::Load(contents);
  if (!root.IsMap() && !root.IsNull()) refuse_at(root, "expected lines such as 'lr: 0.001'");
  std::vector<Setting> settings;
  for (const auto& entry : root) {
    Setting setting = setting_of(entry.first, entry.second);
    if (std::ranges::count(settings, setting.name, &Setting::name) > 0) {
      refuse_at(entry.first, setting.name + " is set twice");
    }
    settings.push_back(std::move(setting));
  }
  if (!settings.empty() && contents.find("\n---", root.Mark().pos) != std::string::npos) {
    throw UsageError(text::name_of(path) + " has a second document, after a '---'");
  }
  return settings;
} catch (const YAML::Exception& error) {
  throw UsageError(
      fmt::format("line {} of {}: {}", error.mark.line + 1, text::name_of(path), error.msg));
}

std::string to_yaml(const std::vector<Setting>& settings) {
  YAML::Emitter out;
  out << YAML::BeginMap;
  for (const Setting& setting : settings) {
    out << YAML::Key << setting.name << YAML::Value;
    if (setting.is_list) {
      out << YAML::Flow << setting.values;
    } else if (setting.values.empty()) {
      out << YAML::Null;
    } else {
      out << setting.values.front();
    }
  }
  out << YAML::EndMap << YAML::Newline;
  return out.c_str();
}

}  // namespace lockstep::cli

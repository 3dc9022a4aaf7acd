#include "apps/cli/flags/config_file.hpp"

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <map>
#include <optional>
#include <sstream>
#include <utility>

#include "apps/text/lines.hpp"
#include "lockstep/error.hpp"

namespace lockstep::cli {
namespace {

constexpr std::size_t max_config_keys = 1000;
constexpr std::size_t max_config_brackets = 10'000;

/// Unlike lines of text, it keeps its indentation.
std::string contents_of(const std::string& path) {
  const std::string name = text::name_of(path);
  const text::Chunks chunks = text::to_plain_text(text::read_chunks(path, name), name);
  std::string contents;
  for (std::string chunk; !(chunk = chunks()).empty();) {
    contents += chunk;
    if (contents.size() > text::max_line_bytes) {
      throw UsageError(fmt::format("{} is too large to be a config; the limit is 1 MiB", name));
    }
  }
  return contents;
}

/// Takes the parser's events, so that it refuses a file before any tree is built of it.
class SettingsReader final : public YAML::EventHandler {
 public:
  std::vector<Setting> take() { return std::move(settings_); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (place_ == Place::end) refuse(mark, "it has a second document");
  }
  void OnDocumentEnd() override { place_ = Place::end; }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {
    if (place_ != Place::list || outer_) return move(mark, Place::top, Place::key);
    outer_ = std::exchange(settings_, {});
    place_ = Place::key;
  }
  void OnMapEnd() override {
    if (!outer_) return;
    const std::string map = to_yaml_map(std::exchange(settings_, std::move(*outer_)));
    outer_.reset();
    settings_.back().values.push_back(map);
    settings_.back().has_maps = true;
    list_anchor_ = YAML::NullAnchor;
    place_ = Place::list;
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    move(mark, Place::value, Place::list);
    settings_.back().is_list = true;
    list_anchor_ = anchor;
  }
  void OnSequenceEnd() override {
    anchored_[list_anchor_] = settings_.back();
    place_ = Place::key;
  }

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    anchored_[anchor] = {};
    if (place_ != Place::top) move(mark, Place::value, Place::key);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    std::string value = text;
    if (tag == "tag:yaml.org,2002:binary") {
      // The decoder reads outside its table for any other byte.
      const bool ascii = std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
      const std::vector<unsigned char> bytes = YAML::DecodeBase64(ascii ? text : "");
      if (bytes.empty()) refuse(mark, "a !!binary value must be in base 64");
      value.assign(bytes.begin(), bytes.end());
    }
    anchored_[anchor] = {.values = {value}};
    add(mark, value);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchored_.contains(anchor)) refuse_shape(mark);
    const Setting& earlier = anchored_.at(anchor);
    if (earlier.is_list) {
      OnSequenceStart(mark, "", YAML::NullAnchor, {});
      for (const std::string& value : earlier.values) add(mark, value);
      OnSequenceEnd();
    } else if (earlier.values.empty()) {
      OnNull(mark, YAML::NullAnchor);
    } else {
      add(mark, earlier.values.front());
    }
  }

 private:
  /// What comes next.
  enum class Place : std::uint8_t { top, key, value, list, end };

  [[noreturn]] static void refuse(const YAML::Mark& mark, const std::string& problem) {
    throw YAML::Exception(mark, problem);
  }

  [[noreturn]] void refuse_shape(const YAML::Mark& mark) const {
    if (place_ < Place::value) refuse(mark, "expected lines such as 'lr: 0.001'");
    refuse(key_mark_, settings_.back().name + " needs a value, or a list of values");
  }

  void move(const YAML::Mark& mark, Place from, Place to) {
    if (place_ != from) refuse_shape(mark);
    place_ = to;
  }

  void add(const YAML::Mark& mark, const std::string& text) {
    bytes_ += text.size() + 1;
    if (bytes_ > text::max_line_bytes) {
      refuse(mark, "with its aliases written out, the config is over the limit of 1 MiB");
    }
    if (place_ == Place::key) return add_key(mark, text);
    if (place_ != Place::list) move(mark, Place::value, Place::key);
    settings_.back().values.push_back(text);
  }

  void add_key(const YAML::Mark& mark, std::string name) {
    if (settings_.size() == max_config_keys) {
      refuse(mark, fmt::format("the config is over the limit of {} keys",
                               text::with_commas(max_config_keys)));
    }
    std::ranges::replace(name, '_', '-');
    settings_.push_back({.name = std::move(name), .line = mark.line + 1});
    key_mark_ = mark;
    place_ = Place::value;
  }

  std::vector<Setting> settings_;
  /// Within a map in a list, these are the config's settings, and the others are that map's.
  std::optional<std::vector<Setting>> outer_;
  Place place_ = Place::top;
  YAML::Mark key_mark_;
  std::size_t bytes_ = 0;
  std::map<YAML::anchor_t, Setting> anchored_;  ///< No alias names the null anchor.
  YAML::anchor_t list_anchor_ = YAML::NullAnchor;
};

/// YAML's text is Unicode and a path need not be, so what text would lose goes in base 64.
void emit(YAML::Emitter& out, const std::string& value) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '.' || c == '_' || c == '-' || c == '+';
  };
  YAML::Emitter quoted;
  quoted << YAML::DoubleQuoted << value;
  if (std::ranges::all_of(value, is_plain)) {
    out << value;
  } else if (YAML::Load(quoted.c_str()).Scalar() == value) {
    out << YAML::DoubleQuoted << value;
  } else {
    out << YAML::Binary(reinterpret_cast<const unsigned char*>(value.data()), value.size());
  }
}

void emit(YAML::Emitter& out, const std::vector<Setting>& settings) {  // NOLINT(misc-no-recursion)
  out << YAML::BeginMap;
  for (const Setting& setting : settings) {
    out << YAML::Key << setting.name << YAML::Value;
    if (setting.has_maps && !setting.values.empty()) {
      out << YAML::BeginSeq;
      for (const std::string& map : setting.values) emit(out << YAML::Flow, parse_config(map, ""));
      out << YAML::EndSeq;
    } else if (setting.is_list) {
      out << YAML::Flow << YAML::BeginSeq;
      for (const std::string& value : setting.values) emit(out, value);
      out << YAML::EndSeq;
    } else if (setting.values.empty()) {
      out << YAML::Null;
    } else {
      emit(out, setting.values.front());
    }
  }
  out << YAML::EndMap;
}

}  // namespace

std::vector<Setting> read_config(const std::string& path) {
  return parse_config(contents_of(path), text::name_of(path));
}

std::vector<Setting> parse_config(const std::string& contents, const std::string& name) try {
  // The parser looks ahead to the last closing bracket before its first event.
  const auto opens = [](char c) { return c == '[' || c == '{'; };
  if (std::cmp_greater(std::ranges::count_if(contents, opens), max_config_brackets)) {
    throw UsageError(fmt::format("{} is over the limit of {} opening brackets", name,
                                 text::with_commas(max_config_brackets)));
  }
  std::istringstream stream(contents);
  YAML::Parser parser(stream);
  SettingsReader reader;
  while (parser.HandleNextDocument(reader)) continue;
  return reader.take();
} catch (const YAML::Exception& error) {
  throw UsageError(fmt::format("line {} of {}: {}", error.mark.line + 1, name, error.msg));
}

std::string to_yaml(const std::vector<Setting>& settings) {
  YAML::Emitter out;
  emit(out, settings);
  return (out << YAML::Newline).c_str();
}

std::string to_yaml_map(const std::vector<Setting>& settings) {
  YAML::Emitter out;
  emit(out << YAML::Flow, settings);
  return out.c_str();
}

}  // namespace lockstep::cli

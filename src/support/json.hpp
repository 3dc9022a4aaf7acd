#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace lockstep {

/// Whether JSON is safe to parse. Deep nesting would overflow the stack of whatever walks the
/// result, and a value of two bytes takes up to a hundred in memory. Line breaks and tabs count
/// too, since the parser spells out each one in an error.
inline bool within_json_limits(std::string_view text) {
  int depth = 0;
  int items = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++i;
      continue;
    }
    const bool opens = c == '[' || c == '{';
    if (opens && ++depth > 16) return false;
    if (c == ']' || c == '}') --depth;
    const bool separates = c == ',' || c == ':' || c == '\n' || c == '\r' || c == '\t';
    if ((opens || separates) && ++items > 1'000'000) return false;
  }
  return true;
}

/// As `nlohmann::json::parse`, within those limits. An error can quote much of the text.
inline nlohmann::json parse_json(std::string_view text) {
  if (within_json_limits(text)) return nlohmann::json::parse(text);
  throw nlohmann::json::other_error::create(
      501, "it has over 16 levels of nesting, or over 1,000,000 keys, values and lines", nullptr);
}

}  // namespace lockstep

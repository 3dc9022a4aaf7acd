#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace lockstep {

/// As `nlohmann::json::parse`, but it refuses deep nesting, which would overflow the stack of
/// whatever walks the result.
inline nlohmann::json parse_json(std::string_view text) {
  using nlohmann::json;
  constexpr int max_depth = 16;
  return json::parse(text, [](int depth, json::parse_event_t /*event*/, json& /*value*/) {
    if (depth > max_depth) throw json::other_error::create(501, "it is nested too deeply", nullptr);
    return true;
  });
}

}  // namespace lockstep

#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace lockstep {

/// The text on one line, with each ASCII control character as "\x0a".
inline std::string escape_controls(std::string_view text) {
  std::string shown;
  for (const unsigned char byte : text) {
    shown += byte < ' ' ? fmt::format("\\x{:02x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return shown;
}

}  // namespace lockstep

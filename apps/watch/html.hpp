#pragma once

#include <array>
#include <string>
#include <string_view>

#include "apps/text/printable.hpp"

namespace lockstep::watch {

/// Whatever `text` holds, it stays text in an element or in a quoted attribute.
inline std::string escaped(std::string_view text) {
  std::string html;
  for (const char byte : text::printable(text)) {
    const bool special = std::string_view("&<>\"'").find(byte) != std::string_view::npos;
    html += special ? "&#" + std::to_string(int{byte}) + ";" : std::string(1, byte);
  }
  return html;
}

/// Okabe and Ito's colours, which colour-blind readers can tell apart too.
inline std::string_view colour(std::size_t number) {
  constexpr std::array all{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                           "#e69f00", "#56b4e9", "#888888", "#f0e442"};
  return all.at(number % all.size());
}

}  // namespace lockstep::watch

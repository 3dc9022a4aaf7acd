#include "apps/text/printable.hpp"

#include <fmt/core.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <cstdint>

namespace lockstep::text {

std::string printable(std::string_view text) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  std::string shown;
  for (std::size_t end = 0; end < text.size();) {
    const std::size_t begin = end;
    UChar32 character = 0;
    U8_NEXT(bytes, end, text.size(), character);  // NOLINT(bugprone-inc-dec-in-conditions)
    if (character >= 0 && u_isISOControl(character) == 0) {
      shown += text.substr(begin, end - begin);
    } else {
      for (std::size_t i = begin; i < end; ++i) shown += fmt::format("\\x{:02x}", bytes[i]);
    }
  }
  return shown;
}

std::string abridged(std::string_view text) {
  constexpr std::size_t most_bytes = 1000;
  if (text.size() > 2 * most_bytes) {
    return abridged(
        std::string(text.substr(0, most_bytes)).append(text.substr(text.size() - most_bytes)));
  }
  std::string shown = printable(text);
  if (shown.size() <= most_bytes) return shown;
  // A message names the thing first and the remedy last.
  std::size_t from = most_bytes / 3;
  std::size_t to = shown.size() - most_bytes / 3;
  while (U8_IS_TRAIL(shown[from])) --from;
  while (U8_IS_TRAIL(shown[to])) ++to;
  return shown.replace(from, to - from, " [...] ");
}

}  // namespace lockstep::text

#include "apps/nmt/data/typos.hpp"

#include <array>
#include <vector>

#include "apps/text/unicode.hpp"

namespace lockstep::nmt {
namespace {

/// The keys to the left and the right on a QWERTY keyboard. Other characters have none.
std::u32string neighbours_of(char32_t character) {
  constexpr std::array<std::u32string_view, 6> rows{U"qwertyuiop", U"asdfghjkl", U"zxcvbnm",
                                                    U"QWERTYUIOP", U"ASDFGHJKL", U"ZXCVBNM"};
  std::u32string keys;
  for (const std::u32string_view row : rows) {
    const std::size_t place = row.find(character);
    if (place == std::u32string_view::npos) continue;
    if (place > 0) keys += row[place - 1];
    if (place + 1 < row.size()) keys += row[place + 1];
  }
  return keys;
}

/// What a character and the one after it may be typed as.
std::vector<std::u32string> slips_of(char32_t first, char32_t second, Chance& chance) {
  if (first == ' ') return {{second}};
  std::vector<std::u32string> slips{{second}, {first, first, second}};
  if (second != first) slips.push_back({second, first});
  if (second != ' ') slips.push_back({first, ' ', second});
  if (const std::u32string keys = neighbours_of(first); !keys.empty()) {
    const char32_t key = keys[chance.below(keys.size())];
    slips.push_back({key, second});
    slips.push_back({first, key, second});
  }
  return slips;
}

}  // namespace

std::string with_typo(const std::string& line, Chance& chance) {
  std::u32string characters = text::decode(line);
  if (characters.size() < 2) return line;
  const std::size_t place = chance.below(characters.size() - 1);
  const std::vector slips = slips_of(characters[place], characters[place + 1], chance);
  characters.replace(place, 2, slips[chance.below(slips.size())]);
  std::string typed;
  for (const char32_t character : characters) text::append(typed, character);
  return typed;
}

}  // namespace lockstep::nmt

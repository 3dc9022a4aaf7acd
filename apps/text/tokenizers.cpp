#include "apps/text/tokenizers.hpp"

#include <unicode/uchar.h>
#include <unicode/uscript.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "apps/text/unicode.hpp"

namespace lockstep::text {
namespace {

using Characters = std::u32string;
using Kind = bool (*)(char32_t);

template <Kind kind>
bool is_not(char32_t character) {
  return !kind(character);
}

bool is_digit(char32_t character) { return character >= '0' && character <= '9'; }
bool is_separator(char32_t character) { return character == '.' || character == ','; }
bool is_hyphen(char32_t character) { return character == '-'; }

bool is_ascii_symbol(char32_t character) {
  return std::u32string_view(U"!\"#$%&()*+/:;<=>?@[\\]^_`{|}~").find(character) != Characters::npos;
}

bool is_in(std::uint32_t categories, char32_t character) {
  return (U_GET_GC_MASK(static_cast<UChar32>(character)) & categories) != 0;
}

bool is_number(char32_t character) { return is_in(U_GC_N_MASK, character); }
bool is_punctuation(char32_t character) { return is_in(U_GC_P_MASK, character); }
bool is_symbol(char32_t character) { return is_in(U_GC_S_MASK, character); }

/// The first range is meant to be U+20000 to U+2A6D6, but sacreBLEU reads only four digits of each
/// end. So it takes in dashes, quotes and arrows, and leaves out the rare ideographs.
bool counts_as_chinese(char32_t character) {
  constexpr std::array<std::pair<char32_t, char32_t>, 13> ranges{{
      {0x2001, 0x2a6d},
      {0x2e80, 0x2fdf},
      {0x2ff0, 0x303f},
      {0x3100, 0x312f},
      {0x31a0, 0x31ef},
      {0x3200, 0x4db5},
      {0x4e00, 0x9fbb},
      {0xf900, 0xfa2d},
      {0xfa30, 0xfa6a},
      {0xfa70, 0xfad9},
      {0xfe10, 0xfe1f},
      {0xfe30, 0xfe4f},
      {0xff00, 0xffef},
  }};
  return std::ranges::any_of(
      ranges, [=](auto range) { return character >= range.first && character <= range.second; });
}

Characters replaced(std::u32string_view text, std::u32string_view from, std::u32string_view to) {
  Characters result;
  for (auto at = text.find(from); at != Characters::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

Characters isolate(const Characters& text, Kind kind) {
  Characters result;
  for (const char32_t character : text) {
    result += kind(character) ? Characters{' ', character, ' '} : Characters{character};
  }
  return result;
}

/// Isolates the first or the second of each matching pair of characters. As with a regular
/// expression, the pairs do not overlap, and the scores depend on that.
Characters isolate_in_pairs(const Characters& text, Kind first, Kind second, bool isolate_first) {
  Characters result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (i + 1 < text.size() && first(text[i]) && second(text[i + 1])) {
      result += isolate_first ? Characters{' ', text[i], ' ', text[i + 1]}
                              : Characters{text[i], ' ', text[i + 1], ' '};
      ++i;
    } else {
      result += text[i];
    }
  }
  return result;
}

/// A number keeps the points and commas within it.
Characters isolate_ascii_punctuation(Characters text) {
  text = isolate(text, is_ascii_symbol);
  text = isolate_in_pairs(text, is_not<is_digit>, is_separator, false);
  text = isolate_in_pairs(text, is_separator, is_not<is_digit>, true);
  return isolate_in_pairs(text, is_digit, is_hyphen, false);
}

/// As the script mteval-v13a.
Characters spaced_13a(Characters text) {
  text = replaced(text, U"<skipped>", U"");
  text = replaced(text, U"&quot;", U"\"");
  text = replaced(text, U"&amp;", U"&");
  text = replaced(text, U"&lt;", U"<");
  text = replaced(text, U"&gt;", U">");
  return isolate_ascii_punctuation(U" " + text + U" ");
}

/// As the script mteval-v14.
Characters spaced_intl(Characters text) {
  text = isolate_in_pairs(text, is_not<is_number>, is_punctuation, false);
  text = isolate_in_pairs(text, is_punctuation, is_not<is_number>, true);
  return isolate(text, is_symbol);
}

/// How many letters a text has, by how their scripts mark words.
struct Letters {
  void count(char32_t character) {
    if (!is_in(U_GC_L_MASK, character)) return;
    UErrorCode ignored = U_ZERO_ERROR;
    const UScriptCode script = uscript_getScript(static_cast<UChar32>(character), &ignored);
    ++all;
    if (script == USCRIPT_HAN) ++han;
    if (script == USCRIPT_TIBETAN || uscript_breaksBetweenLetters(script) != 0) ++unspaced;
  }

  std::size_t all = 0;
  std::size_t unspaced = 0;
  std::size_t han = 0;  ///< These are unspaced too.
};

}  // namespace

std::vector<std::u32string> tokenize(const std::u32string& line, Tokenizer tokenizer) {
  switch (tokenizer) {
    case Tokenizer::v13a:
      return split_words(spaced_13a(line));
    case Tokenizer::intl:
      return split_words(spaced_intl(line));
    case Tokenizer::zh:
      return split_words(isolate_ascii_punctuation(isolate(line, counts_as_chinese)));
    case Tokenizer::character:
      return split_words(isolate(line, [](char32_t) { return true; }));
    case Tokenizer::none:
      break;
  }
  return split_words(line);
}

std::optional<Tokenizer> better_tokenizer(std::span<const std::string> lines, Tokenizer chosen) {
  Letters letters;
  std::size_t words = 0;
  for (const std::string& line : lines) {
    for (const char32_t character : decode(line)) letters.count(character);
    if (!line.empty()) words += 1 + std::ranges::count(line, ' ');
  }
  // A Chinese character does the work of about three Latin letters.
  const bool unspaced = 4 * letters.unspaced > letters.all;
  const bool segmented = chosen == Tokenizer::none && letters.all <= 5 * words;
  if (!unspaced || segmented || chosen == Tokenizer::character) return std::nullopt;
  // Japanese has far more than a tenth of kana.
  const bool chinese = 10 * letters.han > 9 * letters.unspaced;
  if (chinese && chosen == Tokenizer::zh) return std::nullopt;
  return chinese ? Tokenizer::zh : Tokenizer::character;
}

}  // namespace lockstep::text

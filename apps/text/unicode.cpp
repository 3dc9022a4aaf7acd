#include "apps/text/unicode.hpp"

#include <unicode/bytestream.h>
#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <utility>

#include "lockstep/error.hpp"

namespace lockstep::text {
namespace {

/// Python's, which unlike Unicode's White_Space has the four separators from U+001C.
bool is_space(UChar32 character) {
  if (character < 0x80) {
    return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= ' ');
  }
  return u_isspace(character) != 0;
}

bool is_mark(UChar32 character) {
  return (U_GET_GC_MASK(character) & (U_GC_MN_MASK | U_GC_MC_MASK)) != 0;
}

/// Takes the first character off `text`. It is negative if that is not valid UTF-8.
UChar32 take_character(std::string_view& text) {
  UChar32 character = 0;
  std::size_t length = 0;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"  // Within ICU's macro.
  U8_NEXT(text, length, text.size(), character);
#pragma GCC diagnostic pop
  text.remove_prefix(length);
  return character;
}

std::string composed(const std::string& text) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* nfc = icu::Normalizer2::getNFCInstance(status);
  std::string result;
  icu::StringByteSink sink(&result);
  if (U_SUCCESS(status)) nfc->normalizeUTF8(0, text, sink, nullptr, status);
  if (U_FAILURE(status)) throw std::bad_alloc();
  return result;
}

/// Unicode's own bound for stream-safe text. Sorting more of them takes quadratic time.
constexpr int max_marks_in_a_row = 30;

}  // namespace

std::optional<std::string> clean(std::string_view line) {
  std::string cleaned;
  cleaned.reserve(line.size());
  bool gap = false;
  bool may_compose = false;
  int marks = 0;
  int most_marks = 0;
  while (!line.empty()) {
    const std::string_view before = line;
    const UChar32 character = take_character(line);
    if (character < 0) return std::nullopt;
    if (character == 0 || is_space(character) || (character == 0xfeff && cleaned.empty())) {
      gap = !cleaned.empty();
      continue;
    }
    if (std::exchange(gap, false)) cleaned += ' ';
    for (const char byte : before.substr(0, before.size() - line.size())) cleaned += byte;
    // Nothing before the first combining accent changes in NFC.
    may_compose = may_compose || character >= 0x300;
    marks = character >= 0x300 && is_mark(character) ? marks + 1 : 0;
    most_marks = std::max(most_marks, marks);
  }
  if (may_compose && most_marks <= max_marks_in_a_row) return composed(cleaned);
  return cleaned;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    if (take_character(text) < 0) return false;
  }
  return true;
}

std::u32string decode(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    const UChar32 character = take_character(text);
    if (character < 0) throw UsageError("the text is not valid UTF-8");
    characters.push_back(character);
  }
  return characters;
}

void append(std::string& text, char32_t character) {
  std::array<std::uint8_t, U8_MAX_LENGTH> bytes{};
  std::size_t length = 0;
  U8_APPEND_UNSAFE(bytes, length, character);
  text.append(bytes.begin(), bytes.begin() + length);
}

std::u32string lowercased(std::u32string_view text) {
  icu::UnicodeString units;
  for (const char32_t character : text) units.append(static_cast<UChar32>(character));
  std::string lower;
  return decode(units.toLower(icu::Locale::getRoot()).toUTF8String(lower));
}

std::vector<std::u32string> split_words(std::u32string_view text) {
  std::vector<std::u32string> words;
  bool in_word = false;
  for (const char32_t character : text) {
    const bool was_in_word = in_word;
    in_word = !is_space(static_cast<UChar32>(character));
    if (in_word && !was_in_word) words.emplace_back();
    if (in_word) words.back().push_back(character);
  }
  return words;
}

}  // namespace lockstep::text

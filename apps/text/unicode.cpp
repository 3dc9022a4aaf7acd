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

/// As a mask, and exact only for spaces and marks. That spares Latin text the look-up.
std::uint32_t category_of(UChar32 character) {
  if (character >= 0x300) return U_GET_GC_MASK(character);
  return character == ' ' || character == 0xa0 ? U_GC_ZS_MASK : 0;
}

/// Python's, which unlike Unicode's White_Space has the four separators from U+001C.
bool is_space(UChar32 character, std::uint32_t category) {
  return (category & U_GC_Z_MASK) != 0 || (character >= '\t' && character <= '\r') ||
         (character >= 0x1c && character <= 0x1f) || character == 0x85;
}

/// Takes the first character off `text`. It is negative if that is not valid UTF-8.
inline UChar32 take_character(std::string_view& text) {
  UChar32 character = 0;
  std::size_t length = 0;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"     // Within ICU's macro.
  U8_NEXT(text, length, text.size(), character);  // NOLINT(bugprone-inc-dec-in-conditions)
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
  std::string cleaned(line.size(), '\0');
  char* const begin = cleaned.data();
  char* end = begin;
  bool gap = false;
  bool may_compose = false;
  int marks = 0;
  int most_marks = 0;
  while (!line.empty()) {
    const char* next = line.data();
    const UChar32 character = take_character(line);
    if (character < 0) return std::nullopt;
    const std::uint32_t category = category_of(character);
    if (character == 0 || is_space(character, category) || (character == 0xfeff && end == begin)) {
      gap = end != begin;
      continue;
    }
    if (std::exchange(gap, false)) *end++ = ' ';
    do *end++ = *next++;
    while (next != line.data());
    // Nothing before the first combining accent changes in NFC.
    may_compose = may_compose || character >= 0x300;
    marks = (category & (U_GC_MN_MASK | U_GC_MC_MASK)) != 0 ? marks + 1 : 0;
    most_marks = std::max(most_marks, marks);
  }
  cleaned.resize(end - begin);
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

std::string uppercased(const std::string& text) {
  std::string upper;
  return icu::UnicodeString::fromUTF8(text).toUpper(icu::Locale::getRoot()).toUTF8String(upper);
}

std::string titlecased(const std::string& text) {
  std::string title;
  for (const char32_t character : decode(text)) {
    const bool begins_word = title.empty() || title.back() == ' ';
    append(title, begins_word ? u_totitle(static_cast<UChar32>(character)) : character);
  }
  return title;
}

std::vector<std::u32string> split_words(std::u32string_view text) {
  std::vector<std::u32string> words;
  bool in_word = false;
  for (const char32_t character : text) {
    const bool was_in_word = in_word;
    const auto code = static_cast<UChar32>(character);
    in_word = !is_space(code, category_of(code));
    if (in_word && !was_in_word) words.emplace_back();
    if (in_word) words.back().push_back(character);
  }
  return words;
}

}  // namespace lockstep::text

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::text {

inline constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// A line as it would be in a carefully made file, or nothing if it is not valid UTF-8. Accents are
/// composed (NFC), leading byte-order marks go, and each run of white space or NUL becomes one
/// space between two words.
std::optional<std::string> clean(std::string_view line);

bool is_utf8(std::string_view text);

/// The code points of `text`. Throws `UsageError` if it is not valid UTF-8.
std::u32string decode(std::string_view text);

/// Appends a code point in UTF-8.
void append(std::string& text, char32_t character);

/// As Python's `str.lower` does it, with a final sigma at the end of a word.
std::u32string lowercased(std::u32string_view text);

std::string uppercased(const std::string& text);

/// With a capital after each space and at the start, and all other letters as they are.
std::string titlecased(const std::string& text);

/// The pieces between runs of white space, as Python's `str.split` finds them.
std::vector<std::u32string> split_words(std::u32string_view text);

}  // namespace lockstep::text

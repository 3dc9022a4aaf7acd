#include "apps/text/encoding.hpp"

#include <fmt/format.h>
#include <unicode/ucnv.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string_view>
#include <utility>

#include "apps/text/peekable.hpp"
#include "apps/text/unicode.hpp"
#include "lockstep/error.hpp"

namespace lockstep::text {
namespace {

/// It stops at a bad byte, where by default it would substitute.
icu::LocalUConverterPointer open_converter(const std::string& encoding) {
  UErrorCode status = U_ZERO_ERROR;
  icu::LocalUConverterPointer converter(ucnv_open(encoding.c_str(), &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, {}, {}, {}, &status);
  ucnv_setFromUCallBack(converter.getAlias(), UCNV_FROM_U_CALLBACK_STOP, {}, {}, {}, &status);
  if (U_FAILURE(status)) {
    throw UsageError(fmt::format(
        "--encoding must name an encoding, such as utf-16le, cp1252 or gb18030, not '{:.40}'",
        encoding));
  }
  return converter;
}

/// Turns one file into UTF-8, a chunk at a time.
class Converter {
 public:
  Converter(std::string encoding, std::string name)
      : encoding_(std::move(encoding)), name_(std::move(name)) {}

  /// An empty chunk is the end.
  std::string convert(std::string_view chunk) {
    std::string output;
    const char* source = chunk.data();
    const char* const source_end = source + chunk.size();
    UErrorCode status = U_BUFFER_OVERFLOW_ERROR;
    while (status == U_BUFFER_OVERFLOW_ERROR) {
      status = U_ZERO_ERROR;
      char* target = buffer_.data();
      ucnv_convertEx(to_.getAlias(), from_.getAlias(), &target, buffer_.data() + buffer_.size(),
                     &source, source_end, pivot_.data(), &pivot_read_, &pivot_written_,
                     pivot_.data() + pivot_.size(), /*reset=*/0,
                     /*flush=*/static_cast<UBool>(chunk.empty()), &status);
      output.append(buffer_.data(), target);
    }
    line_ += std::ranges::count(output, '\n');
    if (U_FAILURE(status)) {
      line_ += std::count(pivot_read_, pivot_written_, u'\n');
      refuse_file(name_,
                  fmt::format("line {} is not valid {}", fmt::group_digits(line_), encoding_));
    }
    // No such character exists. It is a newline with its bytes swapped.
    if (is_wide() && output.find("\u0a00") != std::string::npos) {
      refuse_file(name_, fmt::format("it does not have the byte order of {}; the names of the two "
                                     "orders end in le and be, as in utf-16le",
                                     encoding_));
    }
    return output;
  }

  /// Whether even ASCII takes several bytes in it.
  [[nodiscard]] bool is_wide() const { return ucnv_getMinCharSize(from_.getAlias()) > 1; }

 private:
  std::string encoding_;
  std::string name_;
  icu::LocalUConverterPointer from_ = open_converter(encoding_);
  icu::LocalUConverterPointer to_ = open_converter("UTF-8");
  std::array<char, chunk_bytes> buffer_{};
  std::array<UChar, 1024> pivot_{};
  UChar* pivot_read_ = pivot_.data();
  UChar* pivot_written_ = pivot_.data();
  std::size_t line_ = 1;
};

bool is_ascii(std::string_view bytes) {
  return std::ranges::none_of(bytes, [](char byte) { return (byte & 0x80) != 0; });
}

/// Only this line decides, so that a later one in another encoding is an error, and not the reason
/// to garble all the others.
std::string_view first_line_beyond_ascii(std::string_view lines) {
  while (true) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    if (!is_ascii(line) || line.size() == lines.size()) return line;
    lines.remove_prefix(line.size() + 1);
  }
}

struct Decoding {
  std::string operator()() {
    while (converter) {
      std::string chunk = may_be_utf8 ? bytes.whole_lines() : bytes();
      if (may_be_utf8 && !is_ascii(chunk)) {
        may_be_utf8 = false;
        if (is_utf8(first_line_beyond_ascii(chunk))) {
          converter.reset();
          return chunk;
        }
      }
      std::string text = converter->convert(chunk);
      if (!text.empty() || chunk.empty()) return text;
    }
    return bytes();
  }

  Peekable bytes;
  std::shared_ptr<Converter> converter;  ///< None for UTF-8.
  bool may_be_utf8 = false;              ///< The first line that is not ASCII will tell.
};

/// ICU knows marks of further encodings too, but those are ordinary text as well, such as "+/v8".
std::optional<std::string> marked_encoding(std::string_view head) {
  UErrorCode status = U_ZERO_ERROR;
  const char* found =
      ucnv_detectUnicodeSignature(head.data(), static_cast<int>(head.size()), nullptr, &status);
  if (found == nullptr || is_ascii(head.substr(0, 3))) return std::nullopt;
  const std::string name = found;
  return name.starts_with("UTF-") && name != "UTF-EBCDIC" ? std::optional(name) : std::nullopt;
}

/// In UTF-16 many alphabets pass for UTF-8, with a control character beside each letter: NUL for
/// Latin, 4 for Cyrillic, and for some scripts of India even a tab or a newline.
bool looks_like_utf16(std::string_view head) {
  const std::size_t units = head.size() / 2;
  for (const std::size_t side : {0, 1}) {
    std::size_t controls = 0;
    bool only_layout = true;
    for (std::size_t unit = 0; unit < units; ++unit) {
      const auto byte = static_cast<unsigned char>(head[2 * unit + side]);
      // In so few bytes, the line's own end would tip the balance.
      if (byte >= ' ' || (byte == '\n' && units < 4)) continue;
      ++controls;
      only_layout = only_layout && (byte == '\t' || byte == '\n' || byte == '\r');
    }
    if (units >= 2 && 4 * controls > 3 * units && !only_layout) return true;
  }
  return false;
}

/// Only for a user who says that some file is in UTF-16 or UTF-32.
bool begins_as_utf8(std::string_view head) {
  using namespace std::string_view_literals;
  const auto has = [head](std::string_view part) { return head.find(part) != head.npos; };
  // The last line may end inside a character.
  const std::string_view lines = head.substr(0, head.rfind('\n'));
  return is_utf8(lines) && !looks_like_utf16(head) && !has("\0\n"sv) && !has("\n\0"sv);
}

Decoding decoding_of(Peekable bytes, const std::string& name, const std::string& encoding) {
  const auto converter_for = [&name](const std::string& from) {
    const bool needless = from.empty() || ucnv_compareNames(from.c_str(), "UTF-8") == 0;
    return needless ? nullptr : std::make_shared<Converter>(from, name);
  };
  const std::shared_ptr<Converter> given = converter_for(encoding);
  if (const auto marked = marked_encoding(bytes.head())) return {bytes, converter_for(*marked)};
  if (given && given->is_wide()) return {bytes, begins_as_utf8(bytes.head()) ? nullptr : given};
  return {bytes, given, /*may_be_utf8=*/true};
}

}  // namespace

Chunks decoded(Chunks bytes, const std::string& name, const std::optional<std::string>& encoding) {
  Peekable text(decoding_of(Peekable(std::move(bytes)), name, encoding.value_or("")));
  if (looks_like_utf16(text.head())) {
    refuse_file(name, fmt::format("it is UTF-16 without a byte-order mark, UTF-32 or no text; {}",
                                  encoding ? "give its encoding, such as --encoding utf-16le"
                                           : "save it as UTF-8"));
  }
  return text;
}

}  // namespace lockstep::text

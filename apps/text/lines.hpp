#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "apps/text/input.hpp"

namespace lockstep::text {

/// A longer line is refused.
inline constexpr std::size_t max_line_bytes = 1 << 20;

/// Lines of text, and what to call them in an error.
struct Document {
  std::string name;
  std::vector<std::string> lines;
};

struct LineCount {
  std::string name;
  std::size_t lines = 0;
};

/// What errors call the file at `path`, which is the standard input for "-".
std::string name_of(const std::string& path);

/// The one place where text enters the program. However a file was saved, it gives the same lines:
/// those of `to_plain_text`, made `clean`. Only LF ends a line, and the last line needs none. It
/// throws `UsageError`, with the name and the line, for what it cannot read.
class LineReader {
 public:
  explicit LineReader(const std::string& path);
  LineReader(Chunks bytes, std::string name);

  /// None at the end.
  std::optional<std::string> next();

  /// The same, cut at its tabs.
  std::optional<std::vector<std::string>> next_fields();

  /// Up to `count` more lines, or fewer that reach `bytes`. None at the end.
  std::vector<std::string> read(std::size_t count, std::size_t bytes);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Of the lines read so far.
  [[nodiscard]] LineCount count() const { return {name_, line_number_}; }

 private:
  /// It lasts until the next call.
  std::optional<std::string_view> next_raw();
  [[nodiscard]] std::string cleaned(std::string_view raw) const;

  std::string name_;
  Chunks text_;
  std::string buffer_;
  std::size_t taken_ = 0;  ///< Of the buffer.
  bool ended_ = false;
  std::size_t line_number_ = 0;
};

Document read_document(const std::string& path);

/// Throws `UsageError` unless both have the same number of lines, and at least one.
void require_parallel(const LineCount& first, const LineCount& second);

/// 29000 as "29,000".
std::string with_commas(std::size_t number);

/// 3725 as "1:02:05".
std::string as_clock(double seconds);

}  // namespace lockstep::text

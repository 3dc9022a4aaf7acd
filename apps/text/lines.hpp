#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "apps/text/input.hpp"

namespace lockstep::text {

/// A file is read no further than this past the end of its counterpart.
inline constexpr std::size_t max_surplus_lines = 1'000'000;
inline constexpr std::size_t max_surplus_bytes = 32 << 20;

/// Lines of text, and what to call them in an error.
struct Document {
  std::string name;
  std::vector<std::string> lines;
};

struct LineCount {
  std::string name;
  std::size_t lines = 0;
  std::size_t last_with_text = 0;  ///< The number of the last line that is not blank.
  bool ended = false;
};

/// What errors call the file at `path`, which is the standard input for "-".
std::string name_of(const std::string& path);

/// Whether `path` can be read again, as a pipe or the standard input cannot.
bool is_regular_file(const std::string& path);

/// The one place where text enters the program. However a file was saved, it gives the same lines:
/// those of `to_plain_text`, made `clean`. Only LF ends a line, and the last line needs none. It
/// throws `UsageError`, with the name and the line, for what it cannot read.
class LineReader {
 public:
  /// `encoding` is the value of --encoding.
  explicit LineReader(const std::string& path, const std::string& encoding = "");
  LineReader(Chunks bytes, std::string name, const std::string& encoding = "");

  /// None at the end.
  std::optional<std::string> next();

  /// The same, cut at its tabs.
  std::optional<std::vector<std::string>> next_fields();

  /// Up to `count` more lines, or fewer that reach `bytes`. None at the end.
  std::vector<std::string> read(std::size_t count, std::size_t bytes);

  /// Checks and counts up to `count` more lines, or fewer that reach `bytes`.
  void skip(std::size_t count, std::size_t bytes);
  void skip_all() { skip(SIZE_MAX, SIZE_MAX); }

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Of the lines read so far.
  [[nodiscard]] LineCount count() const {
    return {name_, line_number_, last_with_text_, gave_all_};
  }

 private:
  /// It lasts until the next call.
  std::optional<std::string_view> next_raw();
  void refuse_carriage_returns(std::string_view first_line, bool has_newline) const;
  std::string cleaned(std::string_view raw);

  std::string name_;
  Chunks text_;
  std::string buffer_;
  std::size_t taken_ = 0;  ///< Of the buffer.
  bool ended_ = false;
  bool gave_all_ = false;
  std::size_t line_number_ = 0;
  std::size_t last_with_text_ = 0;
};

/// Reads on in all files, of which one must have ended. Throws `UsageError` unless all have the
/// same number of lines, and at least one. Blank lines at the end of a file may be surplus.
void require_parallel(std::span<LineReader> files);

/// 29000 as "29,000".
std::string with_commas(std::size_t number);

/// 3725 as "1:02:05".
std::string as_clock(double seconds);

}  // namespace lockstep::text

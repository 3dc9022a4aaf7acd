#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "apps/text/lines.hpp"

namespace lockstep::text {

/// How tab-separated text holds its sentence pairs.
struct TableFormat {
  /// Of the source and the target, from 0. If there are none, those two must be the only fields.
  std::optional<std::array<std::size_t, 2>> fields{};
  bool header = false;
  /// A field may be in double quotes, and then holds tabs, newlines and doubled quotes.
  bool quoted = false;
};

/// {1, 2} for "2,3". Throws `UsageError` unless they are two different numbers from 1.
std::array<std::size_t, 2> parse_fields(const std::string& numbers);

/// The pairs in tab-separated text. It throws `UsageError` for a row that does not fit the format.
class TableReader {
 public:
  TableReader(LineReader lines, const TableFormat& format);

  /// None at the end. A blank line is a pair of empty sides.
  std::optional<std::array<std::string, 2>> next();

  /// Where the last pair began.
  [[nodiscard]] std::size_t line() const { return line_; }

  /// Signs in the rows so far that the file has another format.
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  using Fields = std::vector<std::string>;

  std::optional<Fields> next_row();
  Fields unquoted(Fields pieces);
  void check(const Fields& row);
  [[noreturn]] void refuse(const std::string& problem) const;

  LineReader lines_;
  TableFormat format_;
  std::size_t line_ = 0;
  std::size_t width_ = 0;  ///< Of the first row that is not blank.
  std::size_t first_wider_line_ = 0;
  std::size_t filled_pairs_ = 0;
  std::size_t quoted_pairs_ = 0;
  std::size_t first_doubled_quote_line_ = 0;
};

}  // namespace lockstep::text

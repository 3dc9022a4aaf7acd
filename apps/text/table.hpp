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
  /// The source's and the target's column, such as "3,2", or by their names in the header. If it is
  /// empty, those two must be the only ones.
  std::string fields{};
  bool header = false;
  /// A field may be in double quotes, and then holds tabs, newlines and doubled quotes.
  bool quoted = false;
};

/// The pairs in tab-separated text. It throws `UsageError` for a row that does not fit the format.
class TableReader {
 public:
  TableReader(LineReader lines, TableFormat format);

  /// None at the end. A blank line is a pair of empty sides.
  std::optional<std::array<std::string, 2>> next();

  /// Where the last pair began.
  [[nodiscard]] std::size_t line() const { return line_; }

  /// Signs in the rows so far that the file has another format.
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  using Fields = std::vector<std::string>;

  [[nodiscard]] std::size_t column_of(const std::string& word, const Fields& header) const;
  std::optional<Fields> next_row();
  Fields unquoted(Fields pieces);
  void check(const Fields& row);
  [[noreturn]] void refuse(const std::string& problem) const;

  LineReader lines_;
  TableFormat format_;
  std::array<std::size_t, 2> columns_{0, 1};
  std::size_t line_ = 0;
  std::size_t width_ = 0;  ///< Of the first row that is not blank.
  std::size_t first_joined_line_ = 0;
  std::size_t first_wider_line_ = 0;
  std::size_t filled_pairs_ = 0;
  std::size_t quoted_pairs_ = 0;
  std::size_t first_doubled_quote_line_ = 0;
};

}  // namespace lockstep::text

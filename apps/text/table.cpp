#include "apps/text/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <string_view>
#include <utility>

#include "apps/text/unicode.hpp"
#include "lockstep/error.hpp"

namespace lockstep::text {
namespace {

bool is_blank(const std::vector<std::string>& row) {
  return std::ranges::all_of(row, &std::string::empty);
}

bool is_in_quotes(std::string_view field) {
  return field.size() >= 2 && field.starts_with('"') && field.ends_with('"');
}

/// As a spreadsheet writes a sentence that has quotes in it.
bool has_doubled_quotes(std::string_view field) {
  return is_in_quotes(field) && field.substr(1, field.size() - 2).find("\"\"") != field.npos;
}

/// Appends `piece` with its doubled quotes made single, up to a quote that is not doubled. Returns
/// what follows that one, or none if there is no such quote.
std::optional<std::string_view> append_quoted(std::string& field, std::string_view piece) {
  for (std::size_t i = 0; i < piece.size(); ++i) {
    if (piece[i] == '"') {
      const std::string_view rest = piece.substr(++i);
      if (!rest.starts_with('"')) return rest;
    }
    field += piece[i];
  }
  return std::nullopt;
}

}  // namespace

TableReader::TableReader(LineReader lines, TableFormat format)
    : lines_(std::move(lines)), format_(std::move(format)) {
  Fields header;
  while (format_.header && is_blank(header)) {
    std::optional<Fields> row = next_row();
    if (!row) return;
    header = std::move(*row);
  }
  if (const std::string& words = format_.fields; !words.empty()) {
    const std::size_t comma = words.find(',');
    if (std::ranges::count(words, ',') == 1) {
      columns_ = {column_of(words.substr(0, comma), header),
                  column_of(words.substr(comma + 1), header)};
    }
    if (std::ranges::count(words, ',') != 1 || columns_[0] == columns_[1]) {
      throw UsageError(fmt::format(
          "--tsv-fields must be the source's and the target's column, such as 1,2, not '{:.40}'",
          words));
    }
  }
  if (format_.header) check(header);
}

std::size_t TableReader::column_of(const std::string& word, const Fields& header) const {
  const std::string name = clean(word).value_or(word);
  const char* const end = name.data() + name.size();
  unsigned number = 0;
  if (std::from_chars(name.data(), end, number).ptr == end && number > 0) return number - 1;
  if (std::ranges::count(header, name) == 1)
    return std::ranges::find(header, name) - header.begin();
  throw UsageError(fmt::format(
      "--tsv-fields has '{:.40}', which is no column of {}; give its number from 1, or {}", name,
      lines_.name(),
      format_.header ? fmt::format("a name that stands once in: {}", fmt::join(header, ", "))
                     : "its name with --tsv-header"));
}

std::optional<std::array<std::string, 2>> TableReader::next() {
  std::optional<Fields> row = next_row();
  if (!row) return std::nullopt;
  if (is_blank(*row)) return std::array<std::string, 2>();
  check(*row);
  std::array pair{std::move((*row)[columns_[0]]), std::move((*row)[columns_[1]])};
  ++filled_pairs_;
  if (std::ranges::all_of(pair, is_in_quotes)) ++quoted_pairs_;
  if (first_doubled_quote_line_ == 0 && std::ranges::any_of(pair, has_doubled_quotes)) {
    first_doubled_quote_line_ = line_;
  }
  return pair;
}

std::optional<TableReader::Fields> TableReader::next_row() {
  std::optional<Fields> row = lines_.next_fields();
  line_ = lines_.count().lines;
  if (row && format_.quoted) row = unquoted(std::move(*row));
  if (lines_.count().lines > line_ && first_joined_line_ == 0) first_joined_line_ = line_;
  return row;
}

/// The pieces were cut at every tab and newline, so those within one pair of quotes are joined.
TableReader::Fields TableReader::unquoted(Fields pieces) {
  Fields row;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (!pieces[i].starts_with('"')) {
      row.push_back(std::move(pieces[i]));
      continue;
    }
    std::string field;
    auto rest = append_quoted(field, std::string_view(pieces[i]).substr(1));
    while (!rest) {
      if (++i == pieces.size()) {
        pieces = lines_.next_fields().value_or(Fields());
        i = 0;
        for (const std::string& piece : pieces) bytes += piece.size() + 1;
        if (pieces.empty() || bytes > max_line_bytes) refuse("opens a quote that is not closed");
      }
      rest = append_quoted(field += ' ', pieces[i]);
    }
    if (!rest->empty()) {
      refuse("has text after a closing quote; under --tsv-quoted, a quote in a field is doubled");
    }
    row.push_back(clean(field).value());
  }
  return row;
}

void TableReader::check(const Fields& row) {
  // Spreadsheets leave empty columns at the end.
  std::size_t filled = row.size();
  while (row[filled - 1].empty()) --filled;
  if (width_ == 0) width_ = row.size();
  if (filled > width_ && first_wider_line_ == 0) first_wider_line_ = line_;

  const std::size_t needed = std::ranges::max(columns_) + 1;
  if (row.size() >= needed && (!format_.fields.empty() || filled <= needed)) return;
  std::string remedy = "it needs one, between the source and the target";
  if (!format_.fields.empty() && row.size() > 1) {
    remedy = fmt::format("--tsv-fields names column {}", needed);
  } else if (filled > needed) {
    remedy = "give the source's and the target's column with --tsv-fields, such as 1,2";
  }
  const auto splits_a_quote = [](const std::string& field) {
    return (field.starts_with('"') || field.ends_with('"')) && !is_in_quotes(field);
  };
  if (!format_.quoted && std::ranges::any_of(row, splits_a_quote)) {
    remedy += "; if quotes enclose tabs or newlines, add --tsv-quoted";
  }
  refuse(fmt::format("has {} tab{}; {}", row.size() - 1, row.size() == 2 ? "" : "s", remedy));
}

void TableReader::refuse(const std::string& problem) const {
  throw UsageError(fmt::format("line {} of {} {}", with_commas(line_), lines_.name(), problem));
}

std::vector<std::string> TableReader::warnings() const {
  std::vector<std::string> all;
  const char* quotes = "the quotes will be learned as text, unless you add --tsv-quoted";
  if (!format_.quoted && 2 * quoted_pairs_ > filled_pairs_) {
    all.push_back(fmt::format("the fields of {} are in quotes; {}", lines_.name(), quotes));
  } else if (!format_.quoted && first_doubled_quote_line_ > 0) {
    all.push_back(fmt::format("line {} of {} is quoted as a spreadsheet does it; {}",
                              with_commas(first_doubled_quote_line_), lines_.name(), quotes));
  }
  if (first_joined_line_ > 0) {
    all.push_back(fmt::format(
        "a quote in line {} of {} runs on into later lines, which become part of its sentence",
        with_commas(first_joined_line_), lines_.name()));
  }
  if (first_wider_line_ > 0) {
    all.push_back(fmt::format(
        "line {} of {} has more columns than the first; a tab within a sentence shifts the rest",
        with_commas(first_wider_line_), lines_.name()));
  }
  return all;
}

}  // namespace lockstep::text

#include "apps/text/lines.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "apps/text/unicode.hpp"
#include "lockstep/error.hpp"

namespace lockstep::text {
namespace {

/// Western text has a few such bytes among its letters, and other scripts have little else.
std::string_view likely_encoding(std::string_view line) {
  const auto high = std::ranges::count_if(line, [](char byte) { return (byte & 0x80) != 0; });
  if (line.find('\0') != std::string_view::npos) return "UTF-16, or no text at all";
  return 2 * high <= std::ssize(line) ? "Latin-1 or Windows-1252"
                                      : "a legacy encoding such as Windows-1251, GBK or Shift JIS";
}

}  // namespace

std::string name_of(const std::string& path) { return path == "-" ? "the standard input" : path; }

LineReader::LineReader(const std::string& path)
    : LineReader(read_chunks(path, name_of(path)), name_of(path)) {}

LineReader::LineReader(Chunks bytes, std::string name)
    : name_(std::move(name)), text_(to_plain_text(std::move(bytes), name_)) {}

std::optional<std::string> LineReader::next() {
  const std::optional<std::string_view> line = next_raw();
  return line ? std::optional(cleaned(*line)) : std::nullopt;
}

std::optional<std::vector<std::string>> LineReader::next_fields() {
  const std::optional<std::string_view> line = next_raw();
  if (!line) return std::nullopt;
  std::vector<std::string> fields;
  for (std::size_t begin = 0, end = 0; end != std::string_view::npos; begin = end + 1) {
    end = line->find('\t', begin);
    fields.push_back(cleaned(line->substr(0, end).substr(begin)));
  }
  return fields;
}

std::optional<std::string_view> LineReader::next_raw() {
  std::size_t end = buffer_.find('\n', taken_);
  while (end == std::string::npos && !ended_ && buffer_.size() - taken_ <= max_line_bytes) {
    buffer_.erase(0, std::exchange(taken_, 0));
    const std::size_t searched = buffer_.size();
    buffer_ += text_();
    ended_ = buffer_.size() == searched;
    end = buffer_.find('\n', searched);
  }
  const std::string_view line = std::string_view(buffer_).substr(0, end).substr(taken_);
  taken_ = end == std::string::npos ? buffer_.size() : end + 1;
  if (end == std::string::npos && (line.empty() || line == byte_order_mark)) return std::nullopt;

  ++line_number_;
  if (line.size() > max_line_bytes) {
    throw UsageError(fmt::format("line {} of {} is over the limit of {} bytes; only LF ends a line",
                                 with_commas(line_number_), name_, with_commas(max_line_bytes)));
  }
  return line;
}

std::string LineReader::cleaned(std::string_view raw) const {
  std::optional<std::string> line = clean(raw);
  if (!line) {
    throw UsageError(fmt::format(
        "line {} of {} is not valid UTF-8, and looks like {}; convert the file with iconv",
        with_commas(line_number_), name_, likely_encoding(raw)));
  }
  return std::move(*line);
}

std::vector<std::string> LineReader::read(std::size_t count, std::size_t bytes) {
  std::vector<std::string> lines;
  for (std::size_t total = 0; lines.size() < count && total < bytes; total += lines.back().size()) {
    std::optional<std::string> line = next();
    if (!line) break;
    lines.push_back(std::move(*line));
  }
  return lines;
}

Document read_document(const std::string& path) {
  LineReader reader(path);
  return {reader.name(), reader.read(SIZE_MAX, SIZE_MAX)};
}

void require_parallel(const LineCount& first, const LineCount& second) {
  if (first.lines != second.lines) {
    throw UsageError(fmt::format("{} has {} lines but {} has {}; each line needs one counterpart",
                                 second.name, with_commas(second.lines), first.name,
                                 with_commas(first.lines)));
  }
  if (first.lines == 0) {
    throw UsageError(
        fmt::format("{} and {} are empty: both have 0 lines", first.name, second.name));
  }
}

std::string with_commas(std::size_t number) { return fmt::to_string(fmt::group_digits(number)); }

std::string as_clock(double seconds) {
  const auto whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace lockstep::text

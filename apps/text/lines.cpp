#include "apps/text/lines.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <system_error>
#include <utility>

#include "apps/text/unicode.hpp"
#include "lockstep/error.hpp"

namespace lockstep::text {
namespace {

UsageError unequal(const LineCount& first, const LineCount& second) {
  const auto lines = [](const LineCount& count) {
    return (count.ended ? "" : "at least ") + with_commas(count.lines);
  };
  return UsageError(fmt::format("{} has {} lines but {} has {}; each line needs one counterpart",
                                second.name, lines(second), first.name, lines(first)));
}

}  // namespace

std::string name_of(const std::string& path) { return path == "-" ? "the standard input" : path; }

bool is_regular_file(const std::string& path) {
  std::error_code absent;
  return path != "-" && std::filesystem::is_regular_file(path, absent);
}

LineReader::LineReader(const std::string& path, const std::string& encoding)
    : LineReader(read_chunks(path, name_of(path)), name_of(path), encoding) {}

LineReader::LineReader(Chunks bytes, std::string name, const std::string& encoding)
    : name_(std::move(name)), text_(to_plain_text(std::move(bytes), name_, encoding)) {}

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
  gave_all_ = end == std::string::npos && (line.empty() || line == byte_order_mark);
  if (gave_all_) return std::nullopt;

  if (++line_number_ == 1) refuse_carriage_returns(line, end != std::string::npos);
  if (line.size() > max_line_bytes) {
    throw UsageError(fmt::format("line {} of {} is over the limit of {} bytes; only LF ends a line",
                                 with_commas(line_number_), name_, with_commas(max_line_bytes)));
  }
  return line;
}

/// With CR for its line ends, a file is one line. An editor may have added an LF to that.
void LineReader::refuse_carriage_returns(std::string_view first_line, bool has_newline) const {
  constexpr int most_strays = 9;
  const auto inside =
      std::ranges::count(first_line.substr(0, first_line.find_last_not_of("\r \t") + 1), '\r');
  const bool is_last = buffer_.find_first_not_of("\n\r \t", taken_) == std::string::npos;
  if (is_last && inside > (has_newline ? most_strays : 0)) {
    refuse_file(name_, "its line ends are CR alone; make them LF, as with tr '\\r' '\\n'");
  }
}

std::string LineReader::cleaned(std::string_view raw) {
  std::optional<std::string> line = clean(raw);
  if (!line) {
    throw UsageError(fmt::format(
        "line {} of {} is not valid UTF-8; for a file that is all in another encoding, give that "
        "with --encoding",
        with_commas(line_number_), name_));
  }
  if (!line->empty()) last_with_text_ = line_number_;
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

void LineReader::skip(std::size_t count, std::size_t bytes) {
  for (std::size_t lines = 0, total = 0; lines < count && total < bytes; ++lines) {
    const std::optional<std::string_view> line = next_raw();
    if (!line) break;
    cleaned(*line);
    total += line->size();
  }
}

void require_parallel(std::span<LineReader> files) {
  std::vector<LineCount> counts;
  for (LineReader& file : files) {
    file.skip(max_surplus_lines, max_surplus_bytes);
    counts.push_back(file.count());
  }
  const auto shortest = std::ranges::min_element(counts, {}, &LineCount::lines);
  const std::size_t with_text =
      std::ranges::max(counts, {}, &LineCount::last_with_text).last_with_text;
  for (auto each = counts.begin(); each != counts.end(); ++each) {
    if (each->lines == shortest->lines) continue;
    // If its text ends before another file's, its blank lines would hide a missing line.
    const bool agrees = each->ended && each->last_with_text == with_text && with_text > 0 &&
                        with_text <= shortest->lines;
    if (!agrees) throw unequal(*std::min(each, shortest), *std::max(each, shortest));
  }
  if (shortest->lines == 0) {
    throw UsageError(fmt::format("{} and {} are empty: both have 0 lines", counts.front().name,
                                 counts.back().name));
  }
}

std::string with_commas(std::size_t number) { return fmt::to_string(fmt::group_digits(number)); }

std::string as_clock(double seconds) {
  const auto whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace lockstep::text

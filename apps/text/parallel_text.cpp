#include "apps/text/parallel_text.hpp"

#include <xxhash.h>

#include <optional>
#include <utility>

#include "lockstep/error.hpp"

namespace lockstep::text {
namespace {

/// Gives `visit` one line of each file at a time.
void for_each_row(const std::vector<TextFile>& files,
                  const std::function<void(std::vector<std::string>&)>& visit) {
  std::vector<LineReader> readers;
  readers.reserve(files.size());
  for (const TextFile& file : files) readers.push_back(file.open());
  std::vector<std::string> row(files.size());
  const auto read_row = [&] {
    for (std::size_t i = 0; i < row.size(); ++i) {
      std::optional<std::string> line = readers[i].next();
      if (!line) return false;
      row[i] = std::move(*line);
    }
    return true;
  };
  while (read_row()) visit(row);
  require_parallel(readers);
}

}  // namespace

ParallelText::ParallelText(const std::vector<std::string>& paths, const std::string& encoding,
                           TableFormat table, const Visit& visit)
    : files_(text_files(paths, encoding, Keep::on_disk)),
      table_(std::move(table)),
      summary_(read(visit)) {}

std::string ParallelText::names() const {
  return files_.front().name() + (files_.size() > 1 ? " and " + files_.back().name() : "");
}

void ParallelText::for_each_pair(const Visit& visit) const {
  if (read(visit).hash != summary_.hash) throw Error(names() + " changed while they were read");
}

std::array<Document, 2> ParallelText::sample(std::size_t most) const {
  std::array<Document, 2> sides{{{files_.front().name()}, {files_.back().name()}}};
  const std::size_t stride = (summary_.pairs + most - 1) / most;
  std::size_t index = 0;
  for_each_pair([&](std::string source, std::string target) {
    if (index++ % stride != 0) return;
    sides[0].lines.push_back(std::move(source));
    sides[1].lines.push_back(std::move(target));
  });
  return sides;
}

std::size_t ParallelText::line_of(std::size_t pair) const {
  if (files_.size() > 1) return pair;
  TableReader reader(files_.front().open(), table_);
  for (std::size_t i = 0; i < pair; ++i) reader.next();
  return reader.line();
}

ParallelText::Summary ParallelText::read(const Visit& visit) const {
  Summary summary;
  const auto count_and_visit = [&](auto& pair) {
    ++summary.pairs;
    for (const std::string& line : pair) {
      summary.hash = XXH3_64bits_withSeed(line.data(), line.size(), summary.hash);
    }
    if (visit) visit(std::move(pair[0]), std::move(pair[1]));
  };
  if (files_.size() > 1) {
    for_each_row(files_, count_and_visit);
    return summary;
  }
  TableReader reader(files_.front().open(), table_);
  while (auto pair = reader.next()) count_and_visit(*pair);
  if (summary.pairs == 0) throw UsageError(names() + " is empty");
  summary.warnings = reader.warnings();
  return summary;
}

std::vector<Document> read_parallel(const std::vector<std::string>& paths,
                                    const std::string& encoding) {
  const std::vector<TextFile> files = text_files(paths, encoding, Keep::in_memory);
  // A first reading holds no lines, so that what is refused has cost no memory.
  for_each_row(files, [](auto&) {});
  std::vector<Document> documents;
  documents.reserve(files.size());
  for (const TextFile& file : files) documents.push_back({file.name()});
  for_each_row(files, [&documents](std::vector<std::string>& row) {
    for (std::size_t i = 0; i < row.size(); ++i) documents[i].lines.push_back(std::move(row[i]));
  });
  return documents;
}

}  // namespace lockstep::text

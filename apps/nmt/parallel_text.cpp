#include "apps/nmt/parallel_text.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <filesystem>
#include <system_error>

#include "lockstep/error.hpp"

namespace lockstep::nmt {

ParallelText::File::File(const std::string& given) : name(text::name_of(given)), path(given) {
  std::error_code ignored;
  if (path != "-" && std::filesystem::is_regular_file(path, ignored)) return;
  text::LineReader pipe = open();
  const auto require = [this](bool done) {
    if (done) return;
    throw Error(fmt::format("cannot copy {} to a temporary file: {}", name,
                            std::generic_category().message(errno)));
  };
  std::FILE* file = std::tmpfile();
  require(file != nullptr);
  copy.reset(file, [](std::FILE* owned) { std::fclose(owned); });
  while (const auto fields = pipe.next_fields()) {
    require(std::fputs(fmt::format("{}\n", fmt::join(*fields, "\t")).c_str(), file) >= 0);
  }
  require(std::fflush(file) == 0);
  path = fmt::format("/proc/self/fd/{}", ::fileno(file));
}

text::LineReader ParallelText::File::open() const { return {text::read_chunks(path, name), name}; }

ParallelText::ParallelText(const std::vector<std::string>& paths)
    : files_(paths.begin(), paths.end()), summary_(read([](auto&&...) {})) {}

std::string ParallelText::names() const {
  return files_.front().name + (files_.size() > 1 ? " and " + files_.back().name : "");
}

void ParallelText::for_each_pair(const Visit& visit) const {
  if (read(visit).hash != summary_.hash) throw Error(names() + " changed while they were read");
}

std::array<text::Document, 2> ParallelText::sample(std::size_t most) const {
  std::array<text::Document, 2> sides{{{files_.front().name}, {files_.back().name}}};
  const std::size_t stride = (summary_.pairs + most - 1) / most;
  std::size_t index = 0;
  for_each_pair([&](std::string source, std::string target) {
    if (index++ % stride != 0) return;
    sides[0].lines.push_back(std::move(source));
    sides[1].lines.push_back(std::move(target));
  });
  return sides;
}

ParallelText::Summary ParallelText::read(const Visit& visit) const {
  Summary summary;
  const auto count_and_visit = [&](std::string source, std::string target) {
    ++summary.pairs;
    for (const std::string* line : {&source, &target}) {
      summary.hash = XXH3_64bits_withSeed(line->data(), line->size(), summary.hash);
    }
    visit(std::move(source), std::move(target));
  };
  if (files_.size() == 1) {
    read_columns(count_and_visit);
  } else {
    read_two_files(count_and_visit);
  }
  return summary;
}

void ParallelText::read_two_files(const Visit& visit) const {
  text::LineReader sources = files_[0].open();
  text::LineReader targets = files_[1].open();
  while (true) {
    std::optional<std::string> source = sources.next();
    std::optional<std::string> target = targets.next();
    if (!source && !target) break;
    if (source && target) visit(std::move(*source), std::move(*target));
  }
  text::require_parallel(sources.count(), targets.count());
}

void ParallelText::read_columns(const Visit& visit) const {
  text::LineReader reader = files_[0].open();
  while (auto fields = reader.next_fields()) {
    // Spreadsheets leave empty columns at the end, and a blank line is a pair to skip.
    const std::size_t tabs = fields->size() - 1;
    while (!fields->empty() && fields->back().empty()) fields->pop_back();
    if (fields->size() > 2 || (tabs == 0 && !fields->empty())) {
      throw UsageError(
          fmt::format("line {} of {} has {} tabs; it needs one, between the source and the target",
                      text::with_commas(reader.count().lines), reader.name(), tabs));
    }
    fields->resize(2);
    visit(std::move(fields->front()), std::move(fields->back()));
  }
  if (reader.count().lines == 0) throw UsageError(reader.name() + " is empty");
}

}  // namespace lockstep::nmt

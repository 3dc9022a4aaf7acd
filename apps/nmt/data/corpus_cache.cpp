#include "apps/nmt/data/corpus_cache.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <future>
#include <system_error>
#include <thread>
#include <utility>

#include "lockstep/error.hpp"

namespace lockstep::nmt {
namespace {

namespace fs = std::filesystem;

/// A cache of another format has another key, and so is simply made again.
constexpr int format_version = 1;

constexpr std::size_t bytes_at_a_time = 1 << 20;

using OpenFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

std::optional<Corpus> map(const OpenFile& opened, std::uint64_t key, const Vocabulary& vocabulary) {
  if (!opened) return std::nullopt;
  const int file = ::fileno(opened.get());
  const std::size_t size = std::max<off_t>(::lseek(file, 0, SEEK_END), 0);
  void* data = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) return std::nullopt;
  const std::shared_ptr<void> mapping(data, [size](void* mapped) { ::munmap(mapped, size); });
  return Corpus::parse({static_cast<const std::byte*>(data), size}, mapping, key,
                       vocabulary.size());
}

std::optional<Corpus> map(const fs::path& path, std::uint64_t key, const Vocabulary& vocabulary) {
  return map(OpenFile(std::fopen(path.c_str(), "re"), std::fclose), key, vocabulary);
}

/// Sources and targets in turn, on all cores.
std::vector<Tokens> encode(const std::vector<std::string>& lines, const Vocabulary& vocabulary) {
  std::vector<Tokens> encoded(lines.size());
  const std::size_t threads = std::clamp(std::thread::hardware_concurrency(), 1U, 32U);
  std::vector<std::future<void>> parts(threads);
  for (std::size_t part = 0; part < threads; ++part) {
    parts[part] = std::async(std::launch::async, [&, part] {
      for (std::size_t i = part; i < lines.size(); i += threads)
        encoded[i] = vocabulary.sentence(i % 2 == 0 ? Side::source : Side::target, lines[i]);
    });
  }
  for (std::future<void>& part : parts) part.get();
  return encoded;
}

void tokenize(const text::ParallelText& text, const Vocabulary& vocabulary, std::size_t max_length,
              CorpusWriter& writer) {
  const std::size_t frame = vocabulary.framed(Side::source, {}).size();
  Skipped skipped;
  std::uint64_t line = 0;
  std::vector<std::string> pending;  // Sources and targets in turn.
  std::size_t pending_bytes = 0;

  const auto flush = [&] {
    const std::vector<Tokens> sides = encode(std::exchange(pending, {}), vocabulary);
    pending_bytes = 0;
    for (std::size_t i = 0; i < sides.size(); i += 2) {
      ++line;
      const auto [shorter, longer] = std::minmax({sides[i].size(), sides[i + 1].size()});
      if (shorter == frame) {
        ++skipped.empty;
      } else if (longer <= max_length) {
        writer.add({sides[i], sides[i + 1]});
      } else if (++skipped.overlong == 1) {
        skipped.first_overlong_line = line;
      }
    }
  };
  text.for_each_pair([&](std::string source, std::string target) {
    pending_bytes += source.size() + target.size() + 2 * sizeof(std::string);
    pending.push_back(std::move(source));
    pending.push_back(std::move(target));
    if (pending_bytes >= bytes_at_a_time) flush();
  });
  flush();
  writer.finish(skipped);
}

/// Not synced, since the checksum shows a file that a crash has torn.
void write(const fs::path& path, const std::function<void(std::ostream&)>& fill) {
  fs::create_directories(path.parent_path());
  // A new file, because some process may still have the old one mapped.
  fs::remove(path);
  std::ofstream out;
  out.exceptions(std::ios::failbit | std::ios::badbit);
  try {
    out.open(path, std::ios::binary);
    fill(out);
    out.close();
  } catch (const std::ios::failure&) {
    const std::error_code reason(errno, std::generic_category());
    fs::remove(path);
    throw std::system_error(reason, "cannot write " + path.string());
  }
}

Corpus usable(std::optional<Corpus> corpus, const fs::path& path, const text::ParallelText& text,
              std::size_t max_length) {
  if (!corpus) throw Error(fmt::format("cannot map {} into memory", path.string()));
  if (corpus->size() == 0) {
    throw UsageError(fmt::format("every pair of {} has a side that is empty or over {} tokens",
                                 text.names(), max_length));
  }
  return std::move(*corpus);
}

}  // namespace

Corpus cached_corpus(const fs::path& cache, const text::ParallelText& text,
                     const Vocabulary& vocabulary, std::size_t max_length) {
  // Stored caches are keyed by these very bytes.
  const std::string origin =
      fmt::format("{} {} {} {} pieces, hash {} {} {}{}{}", format_version, text.hash(), max_length,
                  vocabulary.size(), vocabulary.fingerprint(), vocabulary.serialized(Side::source),
                  vocabulary.serialized(Side::target), vocabulary.language(Side::source),
                  vocabulary.language(Side::target));
  const std::uint64_t key = XXH3_64bits(origin.data(), origin.size());

  std::optional<Corpus> corpus = map(cache, key, vocabulary);
  if (!corpus) {
    write(cache, [&](std::ostream& out) {
      CorpusWriter writer(out, key);
      tokenize(text, vocabulary, max_length, writer);
    });
    corpus = map(cache, key, vocabulary);
  }
  return usable(std::move(corpus), cache, text, max_length);
}

Corpus temporary_corpus(const text::ParallelText& text, const Vocabulary& vocabulary,
                        std::size_t max_length) {
  std::error_code unusable;
  std::string path = fs::temp_directory_path(unusable) / "lockstep-tokens-XXXXXX";
  if (unusable) throw UsageError("TMPDIR must name a directory: " + unusable.message());
  const auto failure = [&path] {
    return std::system_error(errno, std::generic_category(), "cannot write " + path);
  };
  const int descriptor = ::mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) throw failure();
  const OpenFile file(::fdopen(descriptor, "r"), std::fclose);
  std::ofstream out(path, std::ios::binary);
  fs::remove(path);

  constexpr std::uint64_t key = 0;
  try {
    out.exceptions(std::ios::failbit | std::ios::badbit);
    CorpusWriter writer(out, key);
    tokenize(text, vocabulary, max_length, writer);
    out.close();
  } catch (const std::ios::failure&) {
    throw failure();
  }
  return usable(map(file, key, vocabulary), path, text, max_length);
}

}  // namespace lockstep::nmt

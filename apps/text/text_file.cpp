#include "apps/text/text_file.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "lockstep/error.hpp"

namespace lockstep::text {

class TextFile::PipeCopy {
 public:
  PipeCopy(const std::string& path, Keep keep)
      : name_(name_of(path)),
        pipe_(read_chunks(path, name_)),
        file_(keep == Keep::on_disk ? std::tmpfile()
                                    : ::fdopen(::memfd_create("text", MFD_CLOEXEC), "w+"),
              [](std::FILE* owned) { std::fclose(owned); }) {
    require(file_ != nullptr);
  }

  std::string chunk_at(std::size_t offset) {
    require(::fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) == 0);
    std::string chunk(std::min(chunk_bytes, size_ - offset), '\0');
    if (!chunk.empty()) {
      require(std::fread(chunk.data(), 1, chunk.size(), file_.get()) == chunk.size());
    } else if (!ended_) {
      chunk = pipe_();
      require(std::fwrite(chunk.data(), 1, chunk.size(), file_.get()) == chunk.size());
      size_ += chunk.size();
      ended_ = chunk.empty();
    }
    return chunk;
  }

 private:
  void require(bool done) const {
    if (done) return;
    throw Error(fmt::format("cannot copy {} to a temporary file: {}", name_,
                            std::generic_category().message(errno)));
  }

  std::string name_;
  Chunks pipe_;
  std::unique_ptr<std::FILE, void (*)(std::FILE*)> file_;
  std::size_t size_ = 0;
  bool ended_ = false;
};

TextFile::TextFile(const std::string& path, std::string encoding, Keep keep)
    : path_(path), encoding_(std::move(encoding)) {
  if (!is_regular_file(path)) copy_ = std::make_shared<PipeCopy>(path, keep);
}

LineReader TextFile::open() const {
  if (!copy_) return LineReader(path_, encoding_);
  const auto bytes = [copy = copy_, offset = std::size_t{0}]() mutable {
    std::string chunk = copy->chunk_at(offset);
    offset += chunk.size();
    return chunk;
  };
  return {bytes, name(), encoding_};
}

std::vector<TextFile> text_files(const std::vector<std::string>& paths, const std::string& encoding,
                                 Keep keep) {
  if (std::ranges::count(paths, "-") > 1) {
    throw UsageError("only one of the files can be the standard input");
  }
  std::vector<TextFile> files;
  const auto is_pipe = [](const std::string& path) {
    return !is_regular_file(path == "-" ? "/dev/stdin" : path);
  };
  for (auto path = paths.begin(); path != paths.end(); ++path) {
    files.emplace_back(*path, encoding, keep);
    // Whoever writes to this pipe may not begin with the next before this one has been read.
    if (is_pipe(*path) && std::any_of(path + 1, paths.end(), is_pipe))
      files.back().open().skip_all();
  }
  return files;
}

}  // namespace lockstep::text

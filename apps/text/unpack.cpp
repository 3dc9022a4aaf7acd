#include "apps/text/unpack.hpp"

#include <archive.h>
#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <exception>
#include <memory>
#include <new>
#include <string_view>
#include <utility>

#include "apps/text/peekable.hpp"

namespace lockstep::text {
namespace {

using Archive = std::unique_ptr<archive, decltype(&archive_read_free)>;

Archive new_archive() {
  Archive made(archive_read_new(), archive_read_free);
  if (!made) throw std::bad_alloc();
  return made;
}

/// A format that libarchive has built in.
struct Format {
  std::string_view name;
  int (*support)(archive*);
  int filter = ARCHIVE_FILTER_NONE;
};

constexpr Format gzip{"gzip", nullptr, ARCHIVE_FILTER_GZIP};

constexpr std::array<Format, 3> other_compressions{{
    {"bzip2", archive_read_support_filter_bzip2, ARCHIVE_FILTER_BZIP2},
    {"xz", archive_read_support_filter_xz, ARCHIVE_FILTER_XZ},
    {"zstd", archive_read_support_filter_zstd, ARCHIVE_FILTER_ZSTD},
}};

constexpr std::array<Format, 3> archives{{
    {"tar", archive_read_support_format_tar},
    {"zip", archive_read_support_format_zip_streamable},
    {"7z", archive_read_support_format_7zip},
}};

/// libarchive is shown a signature's worth and no more. Given the stream, it would wait for more
/// than a short first line, and would unpack layer within layer where no limit can stop it.
const Format* compression_of(Peekable& bytes) {
  if (bytes.starts_with("\x1f\x8b")) return &gzip;
  constexpr std::size_t longest_signature = 14;
  const std::string_view start = bytes.head(longest_signature).substr(0, longest_signature);
  if (start.empty()) return nullptr;
  for (const Format& format : other_compressions) {
    const Archive probe = new_archive();
    // If it was built without the format, it would start another program.
    if (format.support(probe.get()) != ARCHIVE_OK) continue;
    archive_read_support_format_raw(probe.get());
    // A filter that takes the signature mostly fails for lack of the rest.
    if (archive_read_open_memory(probe.get(), start.data(), start.size()) != ARCHIVE_OK ||
        archive_filter_count(probe.get()) > 1) {
      return &format;
    }
  }
  return nullptr;
}

void refuse_archives(std::string_view head, const std::string& name) {
  // Each has NULs, and libarchive would take text that begins with "PK00" for a zip.
  if (head.find('\0') == std::string_view::npos) return;
  for (const Format& format : archives) {
    const Archive probe = new_archive();
    format.support(probe.get());
    if (archive_read_open_memory(probe.get(), head.data(), head.size()) == ARCHIVE_OK) {
      refuse_file(name, fmt::format("it is a {} archive; extract the text from it", format.name));
    }
  }
}

/// Not through libarchive, which skips gzip's checksum and so passes damaged text on.
class Gunzip {
 public:
  Gunzip(Chunks packed, std::string name) : packed_(std::move(packed)), name_(std::move(name)) {
    constexpr int gzip_wrapper = 16;
    if (inflateInit2(&stream_, gzip_wrapper + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Gunzip(const Gunzip&) = delete;
  Gunzip& operator=(const Gunzip&) = delete;
  ~Gunzip() { inflateEnd(&stream_); }

  std::string next() {
    std::string output(chunk_bytes, '\0');
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = chunk_bytes;
    while (stream_.avail_out == chunk_bytes && refill()) {
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END) refuse_file(name_, "its gzip data is damaged");
      // Files that were joined with cat have several members.
      between_members_ = status == Z_STREAM_END;
      if (between_members_) inflateReset(&stream_);
    }
    output.resize(chunk_bytes - stream_.avail_out);
    return output;
  }

 private:
  bool refill() {
    if (stream_.avail_in > 0) return true;
    input_ = packed_();
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = static_cast<uInt>(input_.size());
    if (input_.empty() && !between_members_) refuse_file(name_, "its gzip data is cut short");
    return !input_.empty();
  }

  Chunks packed_;
  std::string name_;
  std::string input_;
  z_stream stream_{};
  bool between_members_ = false;
};

/// One of libarchive's filters.
class Filter {
 public:
  Filter(Chunks packed, std::string name, const Format& format)
      : packed_(std::move(packed)), name_(std::move(name)), format_(format) {
    archive* const reader = archive_.get();
    archive_read_append_filter(reader, format.filter);
    archive_read_support_format_raw(reader);
    archive_read_support_format_empty(reader);
    // It takes data that is damaged from the start for an empty file, but does leave an error.
    require(archive_read_open(reader, this, nullptr, feed, nullptr) == ARCHIVE_OK &&
            archive_error_string(reader) == nullptr);
    archive_entry* entry = nullptr;
    is_empty_ = archive_read_next_header(reader, &entry) == ARCHIVE_EOF;
  }

  std::string next() {
    std::string output(chunk_bytes, '\0');
    const la_ssize_t count =
        is_empty_ ? 0 : archive_read_data(archive_.get(), output.data(), output.size());
    // For bzip2, it ends in silence where a later stream's beginning is damaged.
    require(count > 0 || (count == 0 && archive_filter_bytes(archive_.get(), -1) == fed_));
    output.resize(count);
    return output;
  }

 private:
  static la_ssize_t feed(archive* /*unused*/, void* filter, const void** bytes) {
    Filter& self = *static_cast<Filter*>(filter);
    try {
      self.input_ = self.packed_();
    } catch (...) {
      self.failure_ = std::current_exception();  // It cannot pass through C.
      return -1;
    }
    self.fed_ += std::ssize(self.input_);
    *bytes = self.input_.data();
    return std::ssize(self.input_);
  }

  void require(bool done) const {
    if (failure_) std::rethrow_exception(failure_);
    if (done) return;
    const char* reason = archive_error_string(archive_.get());
    const bool too_large = reason != nullptr && std::strstr(reason, "memory") != nullptr;
    refuse_file(name_, fmt::format("its {} data {}", format_.name,
                                   too_large ? "needs too much memory; unpack it first"
                                             : "is damaged or cut short"));
  }

  Chunks packed_;
  std::string name_;
  Format format_;
  std::string input_;
  la_int64_t fed_ = 0;
  bool is_empty_ = false;
  std::exception_ptr failure_;
  Archive archive_ = new_archive();
};

Chunks decompressed(Chunks packed, const std::string& name, const Format& format) {
  if (format.filter == ARCHIVE_FILTER_GZIP) {
    return [gunzip = std::make_shared<Gunzip>(std::move(packed), name)] { return gunzip->next(); };
  }
  return [filter = std::make_shared<Filter>(std::move(packed), name, format)] {
    return filter->next();
  };
}

Chunks decompressed_within_limit(Chunks packed, const std::string& name, const Format& format) {
  const auto taken = std::make_shared<std::size_t>(0);
  const auto counted = [packed = std::move(packed), taken] {
    std::string chunk = packed();
    *taken += chunk.size();
    return chunk;
  };
  const std::size_t free = freely_unpacked_bytes / (format.filter == ARCHIVE_FILTER_BZIP2 ? 2 : 1);
  return [=, text = decompressed(counted, name, format), given = std::size_t{0}]() mutable {
    std::string chunk = text();
    const std::size_t ends = std::ranges::count(chunk, '\n') + std::ranges::count(chunk, '\t');
    given += std::max(chunk.size(), ends * least_bytes_of_a_line);
    if (given > free && given / max_expansion > *taken) {
      refuse_file(name, fmt::format("its {} data expands past the limit of {} times its size; if "
                                    "that is as it should be, unpack it first",
                                    format.name, max_expansion));
    }
    return chunk;
  };
}

}  // namespace

Chunks unpacked(Chunks bytes, const std::string& name) {
  Peekable text(std::move(bytes));
  if (const Format* outer = compression_of(text)) {
    text = Peekable(decompressed_within_limit(text, name, *outer));
    if (const Format* inner = compression_of(text)) {
      refuse_file(name, fmt::format("it is packed twice, with {} and then {}; unpack it once",
                                    inner->name, outer->name));
    }
  }
  refuse_archives(text.head(), name);
  return text;
}

}  // namespace lockstep::text

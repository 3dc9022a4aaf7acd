#include "src/support/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "src/support/require.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using futures::FileDescriptor;
using futures::throw_system_error;

/// A pipe or a device may have no end.
constexpr std::size_t max_stream_bytes = 256 << 20;

void sync(const FileDescriptor& file, const fs::path& path) {
  if (::fsync(file.get()) != 0) throw_system_error("write " + path.string());
}

void sync_directory(const fs::path& path) {
  const std::string action = "open " + path.string();
  sync({::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), action}, path);
}

void write_synced(const fs::path& path, const std::vector<ByteView>& pieces) {
  const std::string action = "create " + path.string();
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                            action);
  for (const ByteView piece : pieces) write_all(file, piece, path);
  sync(file, path);
}

/// A name beside the final one, to write under. Whatever is left under it in the end is removed.
class Staging {
 public:
  explicit Staging(const fs::path& target) : target_(fs::absolute(target).lexically_normal()) {
    if (!target_.has_filename()) target_ = target_.parent_path();
    path_ = target_.string() + partial_suffix;
    make_directories(target_.parent_path());
    discard();
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() { discard(); }

  [[nodiscard]] const fs::path& path() const { return path_; }

  void commit() {
    // A rename cannot replace a directory with files in it, but the two can swap places.
    if (fs::is_directory(path_) && fs::is_directory(target_)) {
      if (::renameat2(AT_FDCWD, path_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0) {
        replace_in_two_moves();
      }
    } else {
      move_path(path_, target_);
    }
    sync_directory(target_.parent_path());
  }

 private:
  /// For file systems that cannot swap, such as NFS. A kill between the moves leaves the old
  /// contents under the name `old`.
  void replace_in_two_moves() {
    const fs::path old = target_.string() + ".lockstep.old";
    fs::remove_all(old);
    move_path(target_, old);
    try {
      move_path(path_, target_);
    } catch (const Error&) {
      move_path(old, target_);
      throw;
    }
    move_path(old, path_);
  }

  void discard() noexcept {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path target_;
  fs::path path_;
};

}  // namespace

void make_directories(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) throw_system_error("create " + directory.string(), error.value());
}

void move_path(const fs::path& from, const fs::path& to) {
  const std::string action = "replace " + to.string();
  if (std::rename(from.c_str(), to.c_str()) != 0) throw_system_error(action);
}

void write_all(const FileDescriptor& file, ByteView contents, const fs::path& path) {
  while (!contents.empty()) {
    const ssize_t written = ::write(file.get(), contents.data(), contents.size());
    if (written >= 0) {
      contents = contents.subspan(written);
    } else if (const int code = errno; code != EINTR) {
      throw_system_error("write " + path.string(), code);
    }
  }
}

Bytes read_head(const fs::path& path, std::size_t most) try {
  const std::string action = "read " + path.string();
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC), action);
  Bytes contents;
  if (fs::is_regular_file(path)) contents.reserve(std::min<std::size_t>(fs::file_size(path), most));
  std::array<std::byte, 1 << 16> chunk{};
  while (const ssize_t count =
             ::read(file.get(), chunk.data(), std::min(chunk.size(), most - contents.size()))) {
    if (count < 0 && errno != EINTR) throw_system_error(action);
    if (count > 0) contents.insert(contents.end(), chunk.begin(), chunk.begin() + count);
  }
  return contents;
} catch (const Error& error) {
  throw UsageError(error.what());
}

Bytes read_file(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored)) return read_head(path, SIZE_MAX);
  Bytes contents = read_head(path, max_stream_bytes);
  require(contents.size() < max_stream_bytes,
          "cannot read {}: File too large; a pipe or a device must give less than {} MiB",
          path.string(), max_stream_bytes >> 20);
  return contents;
}

bool begins_with(const fs::path& path, std::string_view mark) try {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && text_of(read_head(path, mark.size())) == mark;
} catch (const UsageError&) {
  return false;
}

void require_own_file(const fs::path& path, std::string_view mark, std::string_view kind) {
  std::error_code absent;
  const bool holds_nothing = fs::file_size(path, absent) == 0 || absent;
  require(holds_nothing || begins_with(path, mark),
          "{} is no {} that Lockstep wrote, and would be replaced; move it away", path.string(),
          kind);
}

void write_file(const fs::path& path, ByteView contents) {
  std::error_code ignored;
  require(!fs::is_other(fs::status(path, ignored)),
          "cannot replace {}: it is a device, a pipe or a socket", path.string());
  Staging staging(path);
  write_synced(staging.path(), {contents});
  staging.commit();
}

void write_directory(const fs::path& path, const std::map<std::string, ByteView>& files) {
  std::map<std::string, std::vector<ByteView>> pieces;
  for (const auto& [name, contents] : files) pieces[name].push_back(contents);
  write_pieces(path, pieces);
}

void write_pieces(const fs::path& path, const std::map<std::string, std::vector<ByteView>>& files) {
  Staging staging(path);
  make_directories(staging.path());
  for (const auto& [name, pieces] : files) write_synced(staging.path() / name, pieces);
  sync_directory(staging.path());
  staging.commit();
}

}  // namespace lockstep

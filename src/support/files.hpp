#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "futures/system/file_descriptor.hpp"
#include "lockstep/files.hpp"

/// What the library needs beyond the public functions.
namespace lockstep {

/// Ends the name of a file or directory that is still being written, or is being removed. Whatever
/// has such a name is taken to be Lockstep's, so ".partial" alone would not do.
inline constexpr const char* partial_suffix = ".lockstep.partial";

/// As `read_file`, but it stops after `most` bytes.
Bytes read_head(const std::filesystem::path& path, std::size_t most);

/// False for anything but a plain file that can be read.
bool begins_with(const std::filesystem::path& path, std::string_view mark);

/// Throws `UsageError` unless the file is absent or empty, or begins with `mark`, as each `kind`
/// that Lockstep writes does.
void require_own_file(const std::filesystem::path& path, std::string_view mark,
                      std::string_view kind);

/// Creates the directory and its parents. Throws `Error` with the path and the reason.
void make_directories(const std::filesystem::path& directory);

/// Renames. Throws `Error` with the path and the reason.
void move_path(const std::filesystem::path& from, const std::filesystem::path& to);

/// As `write_directory`, with each file given as its pieces.
void write_pieces(const std::filesystem::path& path,
                  const std::map<std::string, std::vector<ByteView>>& files);

/// Writes all of `contents`. `path` is for the error.
void write_all(const futures::FileDescriptor& file, ByteView contents,
               const std::filesystem::path& path);

}  // namespace lockstep

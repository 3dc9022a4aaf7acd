#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "futures/file_descriptor.hpp"
#include "lockstep/files.hpp"

/// What the library needs beyond the public functions.
namespace lockstep {

/// Ends the name of a file or directory that is still being written, or is being removed.
inline constexpr const char* partial_suffix = ".partial";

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

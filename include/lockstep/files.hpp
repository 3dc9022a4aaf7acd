#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "lockstep/bytes.hpp"

/// Whole files, written so that a crash leaves either the old contents or the new.
namespace lockstep {

/// Throws `UsageError` with the path and the reason. From a pipe or a device it takes at most 256
/// MiB.
Bytes read_file(const std::filesystem::path& path);

/// Creates or replaces a file, but no device or pipe. It is on disk when this returns. Throws
/// `Error` with the path and the reason, and then leaves nothing half written.
void write_file(const std::filesystem::path& path, ByteView contents);

/// The same for a directory and all the files in it, given by name. Whatever else it held goes. On
/// a file system that cannot swap two names, such as NFS, a crash can leave the old contents at
/// `path` + ".lockstep.old".
void write_directory(const std::filesystem::path& path,
                     const std::map<std::string, ByteView>& files);

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep::cli {

/// The directories that Lockstep stores.
enum class Stored : std::uint8_t { run, checkpoint, model };

/// Throws `UsageError` if `path` is none of them.
Stored kind_of(const std::filesystem::path& path);

}  // namespace lockstep::cli

#pragma once

#include <filesystem>
#include <optional>

namespace lockstep {

/// How many whole cores' time the control groups of this process allow it, and at least one. None
/// if there is no quota, or it cannot be read. `root` holds `proc` and the groups' mounts.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace lockstep

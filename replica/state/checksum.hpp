#pragma once

#include <cstdint>

#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// Of device memory, which it waits for. Checkpoints hold such values, so they must not change.
std::uint64_t checksum_of(const Workspace& workspace, const void* array, std::size_t size);

}  // namespace lockstep::replica

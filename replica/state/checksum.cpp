#include "replica/state/checksum.hpp"

#include <xxhash.h>

#include <algorithm>

namespace lockstep::replica {

std::uint64_t checksum_of(const Workspace& workspace, const void* array, std::size_t size) {
  constexpr std::size_t bytes_at_a_time = 4 << 20;
  Bytes part(std::min(size, bytes_at_a_time));
  std::uint64_t hash = 0;
  for (std::size_t first = 0; first < size; first += part.size()) {
    const std::size_t bytes = std::min(part.size(), size - first);
    workspace.device.copy(part.data(), static_cast<const std::byte*>(array) + first, bytes);
    workspace.communicator.wait();
    hash = XXH3_64bits_withSeed(part.data(), bytes, hash);
  }
  return hash;
}

}  // namespace lockstep::replica

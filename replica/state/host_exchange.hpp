#pragma once

#include <vector>

#include "lockstep/bytes.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// Gathers messages of any size from the ranks' host memory, through the communicator.
class HostExchange {
 public:
  explicit HostExchange(const Workspace& workspace);

  /// A collective, which waits for the device. The messages come in rank order.
  [[nodiscard]] std::vector<Bytes> all_gather(ByteView mine);

 private:
  /// Appends to each of `all` its next `counts` bytes, no more than a slot holds.
  void gather_slots(ByteView mine, const std::vector<std::size_t>& counts, std::vector<Bytes>& all);

  const Workspace& workspace_;
  std::byte* slots_;      ///< Replicated, with one for each rank.
  DeviceMemory staging_;  ///< The same in pinned memory.
};

}  // namespace lockstep::replica

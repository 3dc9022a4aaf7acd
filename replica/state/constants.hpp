#pragma once

#include <cstdint>
#include <vector>

#include "replica/state/checksum.hpp"

namespace lockstep::replica {

/// The memory of `ModelSpec::constants`. Rank 0 writes it once, and all ranks read it.
class Constants {
 public:
  explicit Constants(const Workspace& world) : world_(world) {
    if (world.layout.spec.constants.empty()) return;
    std::byte* all = world.communicator.allocate_replicated(world.layout.constant_bytes);
    for (const std::size_t offset : world.layout.constant_offsets) places_.push_back(all + offset);
  }

  [[nodiscard]] const std::vector<std::byte*>& places() const { return places_; }

  /// Gives all ranks what rank 0 has written. There must be a constant.
  void share() {
    const Contribution all{0, places_.front(), world_.layout.constant_bytes};
    world_.communicator.all_gather({&all, 1});
    world_.communicator.wait();
  }

  /// Only rank 0 takes it, and the others give 0.
  [[nodiscard]] std::uint64_t checksum() const {
    if (world_.communicator.rank() > 0) return 0;
    return checksum_of(world_, places_.front(), world_.layout.constant_bytes);
  }

 private:
  const Workspace& world_;
  std::vector<std::byte*> places_;
};

}  // namespace lockstep::replica

#include "replica/optimizer/owned_blocks.hpp"

#include <algorithm>
#include <numeric>

namespace lockstep::replica {

OwnedBlocks::OwnedBlocks(const Workspace& workspace, const std::vector<std::size_t>& group_of)
    : device_(workspace.device),
      flat_gradient_(workspace.sums_in_place()),
      order_(group_of.size()),
      parts_(group_of.size()),
      list_(device_.allocate_array<BlockPlace>(workspace.sharding.packed_elements / block_size)) {
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, {}, [&](std::size_t parameter) { return group_of[parameter]; });

  std::vector<BlockPlace> places;
  const auto add = [&places](Range mine, std::size_t packed) {
    for (std::size_t offset = 0; offset < mine.size(); offset += block_size) {
      places.push_back({static_cast<std::uint32_t>((mine.begin + offset) / block_size),
                        static_cast<std::uint32_t>((packed + offset) / block_size)});
    }
  };
  for (const std::size_t parameter : order_) {
    const std::size_t begin = places.size();
    workspace.for_each_owned(workspace.layout.parameters[parameter], add);
    parts_[parameter] = {begin, places.size()};
  }
  if (places.empty()) return;
  device_.copy(list_.get(), places.data(), places.size() * sizeof(BlockPlace));
  workspace.communicator.wait();
}

void OwnedBlocks::step(const OptimizerStep& step, Range part, StepMemory arrays,
                       RoundedCopy rounded) const {
  if (part.empty()) return;
  arrays.count = part.size() * block_size;
  device_.step(step, {arrays, list_.get() + part.begin, rounded,
                      flat_gradient_ && arrays.gradient != nullptr});
}

}  // namespace lockstep::replica

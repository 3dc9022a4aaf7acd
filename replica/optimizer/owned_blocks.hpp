#pragma once

#include <vector>

#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// A list on the device of the blocks that this rank owns, by parameter group and then by
/// parameter. With it one launch steps a whole group, however the group and the shards are spread.
class OwnedBlocks {
 public:
  /// `group_of` has each parameter's group. This waits for the device.
  OwnedBlocks(const Workspace& workspace, const std::vector<std::size_t>& group_of);

  /// The parameters, in the order of the list.
  [[nodiscard]] const std::vector<std::size_t>& order() const { return order_; }

  /// A parameter's part of the list.
  [[nodiscard]] Range of(std::size_t parameter) const { return parts_[parameter]; }

  /// Steps a part of the list. The count in `arrays` is ignored.
  void step(const OptimizerStep& step, Range part, StepMemory arrays,
            RoundedCopy rounded = {}) const;

 private:
  Device& device_;
  bool flat_gradient_;
  std::vector<std::size_t> order_;
  std::vector<Range> parts_;
  DeviceArray<BlockPlace> list_;
};

}  // namespace lockstep::replica

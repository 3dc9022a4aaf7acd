#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "replica/backend/device.hpp"
#include "replica/backend/process_group.hpp"
#include "replica/state/layout.hpp"
#include "replica/state/snapshot_index.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// The arrays that the optimizers keep.
struct OptimizerArrays {
  /// For each parameter, the names of its moments, or none if it is frozen.
  std::vector<std::optional<std::vector<std::string>>> names;
  std::size_t moments = 0;  ///< The most that any parameter has.
  bool average = false;
};

/// The state that differs from replica to replica under a sync strategy.
struct LocalState {
  [[nodiscard]] bool any() const { return optimizer || !arrays.empty(); }

  bool optimizer = false;
  bool weights = false;
  std::vector<std::string> arrays;  ///< The strategy's, laid out as the weights are.
};

/// A replica's view of its copy in the snapshot, through which all state comes and goes. Its flat
/// arrays are whole and laid out as the weights are, so they do not show who owns what.
class SnapshotView {
 public:
  struct Contents {
    OptimizerArrays optimizer;
    LocalState local;
    bool noise = false;
  };

  SnapshotView(futures::SharedSegment& segment, const Layout& layout, const Contents& contents,
               const ProcessGroup& group);

  /// The same memory as named tensors, for the coordinator.
  [[nodiscard]] const SnapshotIndex& index() const { return index_; }

  /// The bytes of this copy that a rank of `shard_group` writes when it saves these parts, or reads
  /// when it loads them. It leaves out what rank 0 writes for all.
  [[nodiscard]] std::vector<Range> share_of(const Workspace& shard_group, StateParts parts,
                                            bool saves) const;
  /// Throws `Error` unless they lie within this copy.
  [[nodiscard]] std::span<std::byte> bytes(Range range) const;

  [[nodiscard]] float* weights() const { return at(0); }
  [[nodiscard]] float* moment(std::size_t which) const { return at(offsets_.moment(which)); }
  [[nodiscard]] float* average() const { return at(offsets_.average); }
  [[nodiscard]] float* sync_array(std::size_t i) const {
    return at(offsets_.sync + i * offsets_.array);
  }
  [[nodiscard]] std::byte* buffers() const { return at<std::byte>(offsets_.buffers); }
  /// How many steps each parameter has taken.
  [[nodiscard]] std::int64_t* steps() const { return at<std::int64_t>(offsets_.steps); }

  /// These three are there if the noise is measured.
  [[nodiscard]] float* noise_scales() const { return at(offsets_.noise); }
  [[nodiscard]] float* previous_gradient() const { return at(offsets_.noise + offsets_.array); }
  [[nodiscard]] auto* previous_samples() const {
    return at<std::int64_t>(offsets_.previous_samples);
  }

 private:
  /// In bytes. The weights are at 0, and the moments follow them.
  struct Offsets {
    Offsets(const Layout& layout, const Contents& contents);
    [[nodiscard]] std::size_t moment(std::size_t which) const { return (1 + which) * array; }

    std::size_t array;  ///< The size of a flat array.
    std::size_t average;
    std::size_t sync;
    std::size_t noise;
    std::size_t buffers;
    std::size_t steps;
    std::size_t previous_samples;
    std::size_t end;  ///< On a page border, where the next copy can be mapped.
  };

  template <class T = float>
  [[nodiscard]] T* at(std::size_t offset) const {
    return as<T>(mapping_.data() + offset);
  }

  void list_noise(const Layout& layout);
  void list_local(const Layout& layout, const LocalState& local);

  Offsets offsets_;
  futures::Mapping mapping_;
  SnapshotIndex index_;
};

}  // namespace lockstep::replica

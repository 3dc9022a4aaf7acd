#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "futures/shared_segment.hpp"
#include "replica/backend/process_group.hpp"
#include "replica/calls/protocol.hpp"
#include "replica/state/layout.hpp"

namespace lockstep::replica {

/// What each replica has of its own under a sync strategy.
struct LocalState {
  bool optimizer = false;
  bool weights = false;
  std::vector<std::string> arrays;  ///< The strategy's, laid out as the weights are.
};

/// A replica's view of its copy in the snapshot segment, through which all state comes and goes.
/// Its flat arrays are whole and laid out as the weights are, so they do not show who owns what.
class SnapshotView {
 public:
  SnapshotView(futures::SharedSegment& segment, const Layout& layout, const rpc::Join& options,
               const LocalState& own, const ProcessGroup& group);

  /// The same memory as named tensors, for the coordinator.
  [[nodiscard]] const rpc::SnapshotIndex& index() const { return index_; }

  [[nodiscard]] float* weights() const;
  [[nodiscard]] float* moment(std::size_t which) const;
  [[nodiscard]] float* average() const;
  [[nodiscard]] float* sync_array(std::size_t which) const;
  [[nodiscard]] std::byte* buffers() const;
  /// How many steps each parameter has taken.
  [[nodiscard]] std::int64_t* steps() const;

  /// These three are there if the noise is measured.
  [[nodiscard]] float* noise_scales() const;
  [[nodiscard]] float* previous_gradient() const;
  [[nodiscard]] std::int64_t* previous_samples() const;

 private:
  /// In bytes. The weights are at 0, and the moments follow them.
  struct Offsets {
    Offsets(const Layout& layout, const rpc::Join& options, std::size_t sync_arrays);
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

  void list_noise(const Layout& layout);
  void list_own(const Layout& layout, const LocalState& own);

  Offsets offsets_;
  futures::Mapping mapping_;
  rpc::SnapshotIndex index_;
};

}  // namespace lockstep::replica

#pragma once

#include <cstdint>
#include <vector>

#include "replica/state/snapshot_view.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// The weights and buffers that the model is bound to. Every rank reads all the weights, and writes
/// only its shards, between `begin_change` and `publish`.
class ModelState {
 public:
  /// If `in_stages`, the first parameters are gathered first and can be awaited by themselves.
  /// Unless `encoding` is fp32, the model is bound to a rounded copy. Only that is gathered, so a
  /// rank then has no exact weights but those of its own shards.
  ModelState(const Workspace& workspace, bool in_stages, Encoding encoding);

  [[nodiscard]] ModelMemory memory() const;

  /// For a strategy under which they are this rank's alone.
  [[nodiscard]] float* weights() const { return weights_; }
  [[nodiscard]] std::byte* buffers() const { return buffers_; }

  /// Undoes what the last batch did to the buffers.
  void reset_buffers();

  /// Notes the buffers as they are now, for `accept_buffers`. Only rank 0 does, after batch 0.
  void propose_buffers();

  /// Waits until no rank reads the weights, and returns them.
  [[nodiscard]] float* begin_change();

  /// Whoever changes the weights also writes their rounded copy, or else calls `round`.
  [[nodiscard]] RoundedCopy rounded() const { return {rounded_, encoding_}; }
  void round();

  /// Makes the proposed buffers the ones that all ranks get from `publish`.
  void accept_buffers();

  /// Begins to give all ranks each other's shards, and rank 0's buffers.
  void publish();

  /// Puts later work behind the arrival of the parameters up to this one, or of all.
  void await(std::size_t parameter);
  void await_all() { await_stages(stages_.size()); }

  /// Of all the weights, as the model reads them. It waits for the device.
  [[nodiscard]] std::uint64_t checksum();

  void save(const SnapshotView& snapshot) const;
  void load(const SnapshotView& snapshot);

 private:
  /// Neighbouring buckets that are gathered together.
  struct Stage {
    std::size_t first_element = 0;
    std::vector<Contribution> contributions;
    Communicator::Gather gather = 0;
  };

  void await_stages(std::size_t count);
  [[nodiscard]] bool keeps_buffers() const { return workspace_.communicator.rank() == 0; }

  const Workspace& workspace_;
  Encoding encoding_;
  float* weights_;          ///< Replicated.
  std::uint16_t* rounded_;  ///< Replicated, or null.
  std::byte* buffers_;      ///< Replicated: as the update found them.
  DeviceMemory working_buffers_;
  DeviceMemory proposed_buffers_;
  std::vector<Stage> stages_;  ///< In the order of the forward pass. The first has the buffers.
  std::size_t awaited_;        ///< In stages.
};

}  // namespace lockstep::replica

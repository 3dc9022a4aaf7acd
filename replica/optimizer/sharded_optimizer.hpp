#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "replica/gradient/gradient_reducer.hpp"
#include "replica/optimizer/moving_average.hpp"
#include "replica/optimizer/optimizer_rules.hpp"
#include "replica/optimizer/owned_blocks.hpp"
#include "replica/state/snapshot_view.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// Steps this rank's shards of the weights. It keeps the optimizers' state for those alone, so that
/// the state exists once across the replicas.
class ShardedOptimizer {
 public:
  using CustomRules = decltype(Extensions::optimizers);

  ShardedOptimizer(const Workspace& workspace, Grouping grouping, CustomRules rules);

  /// For each parameter, whether its group has a learning rate.
  [[nodiscard]] std::vector<bool> with_rate(const LearningRates& lrs) const;

  /// For each parameter, whether `step` would move it.
  [[nodiscard]] std::vector<bool> stepped(const PendingGradient& gradient,
                                          const LearningRates& lrs) const;

  /// The norm of the summed gradient, over the groups that have a rate: all of them, or those with
  /// this `Group::clipped_with`.
  [[nodiscard]] double norm(const PendingGradient& gradient, const LearningRates& lrs,
                            std::optional<std::size_t> clipped_with = std::nullopt) const;

  /// Divides by `denominator`, clips, steps and rounds, all in one pass.
  void step(const PendingGradient& gradient, const LearningRates& lrs, double denominator,
            float* weights, RoundedCopy rounded);

  /// Into this rank's shards of an array with the weights' layout. A frozen parameter gets 0.
  void write_preconditioner(float* scales) const;
  [[nodiscard]] bool preconditions() const;

  /// Null unless `Grouping::has_average`.
  [[nodiscard]] MovingAverage* average() { return average_ ? &*average_ : nullptr; }

  void save(const SnapshotView& snapshot) const;
  void load(const SnapshotView& snapshot);

 private:
  /// Parameters that take the same step, and so share a kernel launch. That is a whole group,
  /// unless one of its parameters has sat an update out.
  struct Launch {
    Range blocks;  ///< In `blocks_`.
    std::vector<std::size_t> parameters;
    std::size_t group = 0;
    StepInputs inputs;
  };

  std::vector<Launch> advance(const PendingGradient& gradient, const LearningRates& lrs,
                              double denominator);
  void step_custom(const Launch& launch, const CustomOptimizer& custom, const float* gradient,
                   float* weights, RoundedCopy rounded);
  [[nodiscard]] float* moment(std::size_t which, std::size_t packed_offset = 0) const;

  const Workspace& workspace_;
  Grouping grouping_;
  CustomRules rules_;
  OwnedBlocks blocks_;
  std::optional<MovingAverage> average_;
  std::vector<DeviceArray<float>> moments_;  ///< Packed.
  std::vector<std::int64_t> steps_;  ///< For each parameter, since one may sit an update out.
};

}  // namespace lockstep::replica

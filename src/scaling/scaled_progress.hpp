#pragma once

#include "lockstep/callback.hpp"
#include "lockstep/data.hpp"
#include "lockstep/scaling.hpp"

namespace lockstep {

/// What an update counts as for the schedules, and what that does to its learning rate.
struct UpdateScale {
  double updates = 1;
  double per_batch = 1;  ///< What each of its batches counts as.
  double lr_factor = 1;
};

/// AdaScale's scale-invariant progress. It follows a run at the recipe's batch size that is never
/// made, and each real update moves that run on by its gain.
class ScaledProgress {
 public:
  /// `scaling` has its base and its rule filled in. Both must outlive this.
  ScaledProgress(const BatchScaling& scaling, DataSource& data) : scaling_(scaling), data_(data) {}

  /// Where the recipe's run stands.
  [[nodiscard]] std::int64_t epoch() const { return state_.epoch; }
  [[nodiscard]] double epochs_done();
  [[nodiscard]] const GradientNoise& noise() const { return state_.noise; }

  /// Before and after each update.
  [[nodiscard]] UpdateScale begin_update(std::int64_t update, std::int64_t batches);
  ScalingReport end_update(std::int64_t batches, const UpdateResult& result);

  void save(Checkpoint& checkpoint) const;
  void load(const Checkpoint& checkpoint);

 private:
  struct State {
    static void fields(auto& self, auto visit) {
      visit("signal", self.noise.signal);
      visit("variance", self.noise.variance);
      visit("base_samples", self.noise.base_samples);
      visit("weight", self.noise.weight);
      visit("progress", self.progress);
      visit("updates", self.updates);
      visit("epoch", self.epoch);
      visit("into_epoch", self.into_epoch);
      visit("epoch_length", self.epoch_length);
    }

    GradientNoise noise;
    double progress = 0;
    std::int64_t updates = 0;  ///< Applied, as those in the progress are.
    std::int64_t epoch = 1;    ///< This and the next two are the recipe's, and in its updates.
    double into_epoch = 0;
    std::int64_t epoch_length = 0;  ///< 0 until it is asked for, which may make the data plan it.
  };

  double epoch_length();

  const BatchScaling& scaling_;
  DataSource& data_;
  State state_;
  double gain_ = 1;  ///< Of the update under way.
};

}  // namespace lockstep

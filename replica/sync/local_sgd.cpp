#include "replica/sync/local_weights.hpp"

namespace lockstep::replica {
namespace {

class LocalSgdStrategy final : public LocalWeightsStrategy {
 public:
  LocalSgdStrategy(const LocalSgd& options, const SyncSetup& setup)
      : LocalWeightsStrategy(setup, {}), period_(options.period) {}

 private:
  void mix(std::int64_t applied) override {
    if (round_after(applied, period_)) mixer_.average(weights());
  }

  std::int64_t period_;
};

/// A few steps are often smaller than half precision resolves in a weight. So this averages how far
/// each replica has come from the last mean, which is the same but for the rounding.
class CompressedLocalSgdStrategy final : public LocalWeightsStrategy {
 public:
  CompressedLocalSgdStrategy(const LocalSgd& options, const SyncSetup& setup)
      : LocalWeightsStrategy(setup, {"origin"}), period_(options.period) {}

 private:
  void start() override { copy(origin(), weights()); }

  void mix(std::int64_t applied) override {
    if (!round_after(applied, period_)) return;
    mixer_.combine(weights(), 1, weights(), -1, origin());
    mixer_.average(weights());
    mixer_.combine(weights(), 1, weights(), 1, origin());
    copy(origin(), weights());
  }

  float* origin() { return array(0); }

  std::int64_t period_;
};

}  // namespace

std::unique_ptr<SyncStrategy> make_strategy(const LocalSgd& options, const SyncSetup& setup) {
  if (setup.codec.lossless()) {
    return std::make_unique<LocalSgdStrategy>(options, setup);
  }
  return std::make_unique<CompressedLocalSgdStrategy>(options, setup);
}

}  // namespace lockstep::replica

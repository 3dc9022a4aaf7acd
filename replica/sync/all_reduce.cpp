#include "replica/sync/strategy.hpp"

namespace lockstep::replica {
namespace {

/// All replicas are one shard group, so nothing is left to do but hand the stepped shards around.
class AllReduceStrategy final : public SyncStrategy {
 public:
  explicit AllReduceStrategy(const SyncSetup& setup)
      : SyncStrategy(setup, ShardGroup::world), codec_(setup.codec) {}

  [[nodiscard]] std::unique_ptr<Summation> make_summation() const override {
    return codec_.lossless() ? SyncStrategy::make_summation()
                             : compressed_summation(world_, codec_);
  }

  std::int64_t end_update(UpdateOutcome outcome) override {
    updates_ = counted(updates_, outcome);
    if (outcome == UpdateOutcome::applied) state().publish();
    return 0;
  }

 private:
  Codec codec_;
};

}  // namespace

std::unique_ptr<SyncStrategy> make_strategy(const AllReduce& /*options*/, const SyncSetup& setup) {
  return std::make_unique<AllReduceStrategy>(setup);
}

}  // namespace lockstep::replica

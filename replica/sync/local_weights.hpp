#pragma once

#include <string>
#include <vector>

#include "replica/state/host_exchange.hpp"
#include "replica/sync/common_buffers.hpp"
#include "replica/sync/mixer.hpp"
#include "replica/sync/strategy.hpp"

namespace lockstep::replica {

/// The strategies under which each replica steps weights of its own, on its share of the batches,
/// and mixes them with the others' now and then. The replicas still take one decision about each
/// update, and have one set of buffers.
class LocalWeightsStrategy : public SyncStrategy {
 public:
  [[nodiscard]] LocalState local_state() const final { return {true, true, array_names_}; }
  [[nodiscard]] Range batches_of(std::size_t count) const final;
  [[nodiscard]] Decision agree(Decision own) final;
  std::int64_t end_update(UpdateOutcome outcome) final;
  void show_mean() final;
  void hide_mean() final;
  UpdateCounts save(const SnapshotView& snapshot, StateParts parts) final;
  void load(const SnapshotView& snapshot, StateParts parts) final;

 protected:
  /// It keeps an array, laid out as the weights are, for each of the names.
  LocalWeightsStrategy(const SyncSetup& setup, std::vector<std::string> array_names);

  /// All replicas have just got the same weights, and the arrays are zero.
  virtual void start() {}

  /// After each applied update. `applied` counts it too.
  virtual void mix(std::int64_t applied) = 0;

  [[nodiscard]] float* weights() { return state().weights(); }
  [[nodiscard]] float* array(std::size_t which) { return arrays_[which].get(); }
  void copy(float* to, const float* from) { world_.device.copy(to, from, world_.flat_bytes()); }

  Mixer mixer_;

 private:
  std::vector<std::string> array_names_;
  std::vector<DeviceArray<float>> arrays_;
  HostExchange decisions_;
  CommonBuffers buffers_;
  bool shows_mean_ = false;
};

/// The number of the round that is due after `applied` updates, from 0, if one is.
inline std::optional<std::int64_t> round_after(std::int64_t applied, std::int64_t period) {
  if (applied == 0 || applied % period != 0) return std::nullopt;
  return applied / period - 1;
}

}  // namespace lockstep::replica

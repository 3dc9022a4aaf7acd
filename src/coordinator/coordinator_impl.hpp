#pragma once

#include "lockstep/coordinator.hpp"
#include "src/coordinator/cluster/remote_shares.hpp"
#include "src/coordinator/launcher.hpp"
#include "src/coordinator/parameter_groups.hpp"
#include "src/coordinator/sync/driver.hpp"

namespace lockstep {

/// The pool's life, and the state that goes to it and comes from it.
class Coordinator::Impl {
 public:
  Impl(ModelChoice choice, CoordinatorOptions chosen);

  /// The new replicas have the initial weights.
  void restart();
  void reserve(int batches);

  /// These four throw `Error` if a restart has failed.
  [[nodiscard]] std::vector<ReplicaInfo> replicas() const;
  [[nodiscard]] futures::ProcessPool& pool() const;
  [[nodiscard]] Dispatcher& dispatcher() const;
  /// For a call that reads the weights, and so must come after all the updates sent so far.
  [[nodiscard]] futures::ProcessPool& pool_with_mean() const;

  Checkpoint save(replica::StateParts parts);
  /// Sends the state to the snapshot, and returns the call that loads it from there.
  rpc::LoadCheckpoint stage(const Checkpoint& checkpoint);
  void load(const rpc::LoadCheckpoint& request);

  /// The same result, once the profiler has the spans that led to it.
  template <class T>
  Future<T> with_spans(Future<T> result) {
    if (!profiles_replicas()) return result;
    // Each replica answers in order, so `result` is in by the time that all the spans are.
    return pool()
        .call_all(rpc::TakeSpans{})
        .then([profiler = options.profiler, leads = clock_leads(),
               result = std::move(result)](const std::vector<std::vector<Span>>& ranks) mutable {
          for (const std::vector<Span>& spans : ranks) {
            for (const auto& [rank, phase, begin_ns, end_ns] : spans) {
              profiler->add({rank, phase, begin_ns - leads.at(rank), end_ns - leads.at(rank)});
            }
          }
          return result.get();
        });
  }

  const ModelChoice model;
  const CoordinatorOptions options;
  const ParameterGroups groups;
  const std::optional<LossScaling> loss_scaling;  ///< None unless the precision needs it.
  const SyncDriver sync;
  Launcher launcher;
  rpc::ModelOutline outline;
  std::int64_t pool_number = 0;  ///< No other pool of this process has the same.

 private:
  using Launch = Launcher::Launched (Launcher::*)();

  void start(Launch launch);
  void try_start(Launch launch);
  void init();
  void join();
  [[nodiscard]] RemoteShares remote_shares() {
    return {pool(), launched_.roster, launcher.snapshot()};
  }
  /// For each rank, how far its machine's clock is ahead of this one's.
  [[nodiscard]] std::vector<std::int64_t> clock_leads() const;
  /// Returns their hash.
  [[nodiscard]] std::string share_constants(rpc::ShareConstants request = {}) const;
  void require_same_constants(const std::string& hash, std::string_view whose) const;
  [[nodiscard]] bool profiles_replicas() const;
  [[nodiscard]] Properties option_fields() const;
  [[nodiscard]] Properties platform_fields() const;

  Launcher::Launched launched_;
  rpc::BatchId last_id_ = 0;
  std::unique_ptr<Dispatcher> dispatcher_;
  int reserved_batches_ = 0;
  std::string constants_hash_;  ///< Empty if the model has none.
};

}  // namespace lockstep

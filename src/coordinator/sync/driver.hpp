#pragma once

#include <memory>

#include "lockstep/coordinator.hpp"
#include "src/coordinator/sync/dispatcher.hpp"

namespace lockstep {

template <class Kind>
std::unique_ptr<Dispatcher> make_dispatcher(futures::ProcessPool& pool, rpc::BatchId& last_id) {
  return std::make_unique<Kind>(pool, last_id);
}

/// The coordinator's half of a sync strategy, and all that the coordinator and the trainer know of
/// one. `replica::SyncStrategy` is the other half.
struct SyncDriver {
  /// Throws `UsageError`, with the reason, for values or combinations that make no sense.
  static SyncDriver of(const CoordinatorOptions& options);

  /// For a checkpoint. They leave out the defaults, and what only affects timing. A strategy's own
  /// must begin with "sync", which is how a checkpoint's local state is known to be of this one.
  Properties fields{};
  /// Whether the replicas' weights differ, so that whatever reads them needs their mean.
  bool local_weights = true;
  /// Whether each update runs whole on one replica, so that several can be in flight.
  bool overlaps_updates = false;
  decltype(&make_dispatcher<Dispatcher>) dispatcher = make_dispatcher<Dispatcher>;
};

/// Whether it sends each element in half precision, and so takes a premultiplier.
inline bool rounds(Compression compression) {
  return compression == Compression::fp16 || compression == Compression::bf16;
}

/// In asynchronous.cpp. The strategies that keep the default dispatcher are in driver.cpp.
SyncDriver driver_for(const Asynchronous& strategy, const CoordinatorOptions& options);

}  // namespace lockstep

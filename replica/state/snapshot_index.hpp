#pragma once

#include <string_view>
#include <vector>

#include "lockstep/model.hpp"

/// What the coordinator and the replicas tell each other about a snapshot.
namespace lockstep::replica {

/// Where one tensor lies in the snapshot.
struct Placement {
  TensorSpec tensor;
  std::size_t offset = 0;
};

/// A snapshot holds one copy of the state, or one for each replica if they have local state.
struct SnapshotIndex {
  std::vector<Placement> model;
  std::vector<Placement> optimizer;
  std::vector<Placement> noise;
  std::vector<Placement> local;  ///< For `Checkpoint::replicas`. Empty if all state is common.
  std::size_t bytes = 0;         ///< Of one copy.
  int copies = 1;
  /// Whether the copies differ in the model and the optimizer too. If not, only the first is read.
  bool diverged = false;
};

/// How the names in `SnapshotIndex::local` begin that belong to the strategy itself.
inline constexpr std::string_view sync_prefix = "sync/";

/// Which parts of the state are saved or loaded.
struct StateParts {
  bool model = false;
  bool optimizer = false;
  bool sync = false;   ///< The strategy's arrays. Without them, a new model starts those afresh.
  bool noise = false;  ///< The noise meter's. Without them, a new model or optimizer resets that.
};

}  // namespace lockstep::replica

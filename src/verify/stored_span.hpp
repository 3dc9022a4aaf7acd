#pragma once

#include <optional>
#include <vector>

#include "src/verify/state_digest.hpp"

namespace lockstep {

/// A checkpoint that the replay must arrive at.
struct Milestone {
  std::int64_t update = 0;
  std::filesystem::path path;
  Checkpoint fields;  ///< Its seed and its sections, with no tensors.
  StateDigest digest;
};

/// All that a replay needs of a run's checkpoints, in memory.
struct StoredSpan {
  /// Throws `UsageError` if the run has no such span, and `DamagedCheckpoint`.
  static StoredSpan read(const std::filesystem::path& run, const VerifyOptions& options);

  [[nodiscard]] const Milestone& last() const { return milestones.back(); }

  std::filesystem::path run;
  std::int64_t from = 0;
  std::filesystem::path start_path{};
  std::optional<Checkpoint> start{};    ///< None from the seed, or once the replicas have it.
  std::vector<Milestone> milestones{};  ///< Oldest first, and never empty.
};

}  // namespace lockstep

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lockstep/update.hpp"
#include "replica/backend/process_group.hpp"
#include "replica/state/layout.hpp"

namespace lockstep::replica {

/// A model's state in host memory.
struct HostModel {
  float* weights;
  std::byte* buffers;
};

/// The weights that asynchronous replicas pull from and push to, as one rank reaches them.
class SharedWeights {
 public:
  struct PushResult {
    UpdateCounts updates;
    std::int64_t staleness = 0;
  };

  virtual ~SharedWeights() = default;

  /// Opens this rank's update. In the counts, the other open ones are attempts already.
  virtual UpdateCounts pull(HostModel into) = 0;

  /// Adds the step from `before`, which was pulled, to `after`. Takes the buffers of `after`, and
  /// closes the update.
  virtual PushResult push(const float* before, HostModel after) = 0;

  /// Closes the update, if one is open, with an outcome that changes no weights.
  virtual UpdateCounts withdraw(UpdateOutcome outcome) = 0;

  /// It leaves the open updates alone.
  virtual UpdateCounts read(HostModel into) = 0;
};

/// They are in the shared host memory of the first machine, and each rank there serves itself under
/// a lock. A rank that is killed may leave that held, which the others learn from the abort flag.
///
/// It bounds staleness by keeping one thing true: if the open updates were pushed in the order of
/// their pulls, none would pass the bound. A pull or a push that would break this waits. The oldest
/// update's push never does, so there is no deadlock.
class WeightServer final : public SharedWeights {
 public:
  WeightServer(const ProcessGroup& group, const Layout& layout, std::int64_t max_staleness);

  /// The same weights, for a thread that acts for the rank of `group`.
  [[nodiscard]] WeightServer acting_for(const ProcessGroup& group) const;

  UpdateCounts pull(HostModel into) override;
  PushResult push(const float* before, HostModel after) override;
  UpdateCounts withdraw(UpdateOutcome outcome) override;
  UpdateCounts read(HostModel into) override;

  /// These leave the open updates alone.
  void write(HostModel from);
  void set_updates(UpdateCounts updates);

 private:
  struct Control {
    std::atomic<int> holder;  ///< Of the lock: a rank plus one, or 0.
    SharedCounter unlocks;
    SharedCounter closed_updates;
    UpdateCounts updates;  ///< The applied ones are the weights' version.
    std::int64_t pulls;
  };

  /// A rank's open update.
  struct OpenPull {
    std::int64_t pull;  ///< Its number from 1, or 0 if there is none.
    std::int64_t version;
  };

  using Lock = std::unique_ptr<Control, void (*)(Control*)>;

  Lock lock();
  /// `laggard` runs under the lock, again each time that an update has closed.
  Lock lock_without(const SharedCounter::Laggard& laggard);
  [[nodiscard]] std::vector<int> open_ranks() const;
  [[nodiscard]] std::optional<int> blocks_pull() const;
  [[nodiscard]] std::optional<int> blocks_push() const;
  UpdateCounts close(UpdateOutcome outcome);
  void copy(HostModel to, HostModel from) const;

  ProcessGroup group_;
  const Layout& layout_;
  std::int64_t max_staleness_;
  Control& control_;
  std::span<OpenPull> open_;
  HostModel model_;
};

}  // namespace lockstep::replica

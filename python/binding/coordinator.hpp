#pragma once

#include <atomic>
#include <memory>

#include "python/binding/conversion/casters.hpp"

namespace lockstep::python {

/// The file that holds a pickled job, and how to read it.
using JobAddress = std::pair<std::string, std::string>;

/// While the result lives, Python's signal handlers run in this thread's waits. What they raise,
/// such as `KeyboardInterrupt`, ends the wait.
[[nodiscard]] WaitHook handling_signals();

/// The model that the Python replicas serve. `job` says where they find the user's code.
ModelChoice python_model(const JobAddress& job);

/// A coordinator as Python holds it: its own, or a trainer's for as long as the run lasts.
class Replicas {
 public:
  Replicas(const JobAddress& job, const CoordinatorOptions& options,
           const std::optional<ClusterOptions>& cluster);
  explicit Replicas(Coordinator& borrowed) : coordinator_(&borrowed) {}
  Replicas(const Replicas&) = delete;
  Replicas& operator=(const Replicas&) = delete;
  ~Replicas() { end(); }

  /// Ends the replicas if they are its own. Any later use throws `UsageError`.
  void close();
  /// The same, but it does not refuse while a call is under way.
  void end() noexcept;

  /// Calls `function` with the coordinator, and without Python's lock, which the thread that
  /// delivers the replies needs for a reducer.
  template <class Function>
  auto use(Function function) {
    const std::unique_ptr<Replicas, EndTurn> turn = take_turn();
    if (coordinator_ == nullptr) throw UsageError("this Coordinator is closed");
    const nb::gil_scoped_release unlocked;
    return function(*coordinator_);
  }

 private:
  struct EndTurn {
    void operator()(Replicas* replicas) const { replicas->busy_ = false; }
  };

  [[nodiscard]] std::unique_ptr<Replicas, EndTurn> take_turn();

  std::unique_ptr<Coordinator> owned_;
  Coordinator* coordinator_ = nullptr;
  std::atomic<bool> busy_ = false;
};

}  // namespace lockstep::python

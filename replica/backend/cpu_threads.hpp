#pragma once

#include <cstddef>
#include <functional>
#include <thread>

#include "replica/backend/range.hpp"

namespace lockstep::replica {

/// The threads that a CPU's passes over memory are spread over. They are borrowed from the model.
class CpuThreads {
 public:
  /// As `Model::parallel_for`.
  using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

  /// Only the caller's.
  CpuThreads() = default;
  CpuThreads(int count, ParallelFor parallel_for);

  /// Cuts `blocks` blocks into one range a thread, or fewer if they are few, and calls `work` on
  /// each. A thread other than the one that made this does all the work itself. `work` always
  /// rounds to the nearest and keeps subnormal numbers, whatever mode its thread was left in.
  void share_out(std::size_t blocks, const std::function<void(Range)>& work) const;

 private:
  int count_ = 1;
  ParallelFor parallel_for_;
  std::thread::id owner_ = std::this_thread::get_id();
};

}  // namespace lockstep::replica

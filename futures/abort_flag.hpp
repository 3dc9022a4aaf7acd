#pragma once

#include <atomic>

#include "futures/shared_segment.hpp"
#include "lockstep/error.hpp"

namespace lockstep::futures {

/// Thrown in a worker that gave up waiting because another one is lost. Its caller gets the
/// `ReplicaLost` of that other worker.
class Aborted : public Error {
 public:
  Aborted() : Error("another replica is lost") {}
};

/// Thrown in a worker that has waited for another one for too long. The pool then kills that one.
class Stalled : public Error {
 public:
  explicit Stalled(int rank) : Error("another replica hangs"), rank_(rank) {}
  [[nodiscard]] int rank() const { return rank_; }

 private:
  int rank_;
};

/// Tells a worker that another one is lost. Whatever waits for another worker must watch it.
class AbortFlag {
 public:
  virtual ~AbortFlag() = default;
  virtual void throw_if_raised() const = 0;
};

/// A word in memory that the pool shares with the workers of its machine.
class SharedAbortFlag final : public AbortFlag {
 public:
  explicit SharedAbortFlag(SharedSegment& segment) : mapping_(segment.map(0, sizeof(int))) {}

  void raise() { word().store(1); }
  void throw_if_raised() const override {
    if (word().load() != 0) throw Aborted();
  }

 private:
  [[nodiscard]] std::atomic_ref<int> word() const {
    return std::atomic_ref(*reinterpret_cast<int*>(mapping_.data()));
  }

  Mapping mapping_;
};

}  // namespace lockstep::futures

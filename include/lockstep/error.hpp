#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

namespace lockstep {

/// The base of all that Lockstep throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option, an argument or an input file is wrong. Nothing was changed.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// A file of a checkpoint is missing, cut short or changed.
class DamagedCheckpoint : public UsageError {
 public:
  using UsageError::UsageError;
};

/// A run's directory holds the checkpoints of an experiment with other options or data.
class ExperimentChanged : public UsageError {
 public:
  using UsageError::UsageError;
};

/// A call threw inside a replica. The replica lives on.
class ReplicaError : public Error {
 public:
  ReplicaError(int rank, const std::string& message) : Error(message), rank_(rank) {}
  [[nodiscard]] int rank() const noexcept { return rank_; }

 private:
  int rank_;
};

/// A model threw `std::bad_alloc`, or a class derived from it, on a training batch.
class BatchOutOfMemory : public ReplicaError {
 public:
  BatchOutOfMemory(int rank, std::size_t batch, const std::string& message)
      : ReplicaError(rank, message), batch_(batch) {}
  /// Its place in the list that `step` was given.
  [[nodiscard]] std::size_t batch() const noexcept { return batch_; }

 private:
  std::size_t batch_;
};

/// A replica died, or was stopped because it hung or could not go on. Calls that need it fail with
/// this error until `Coordinator::restart`.
class ReplicaLost : public Error {
 public:
  ReplicaLost(int rank, const std::string& message) : Error(message), rank_(rank) {}
  [[nodiscard]] int rank() const noexcept { return rank_; }

 private:
  int rank_;
};

}  // namespace lockstep

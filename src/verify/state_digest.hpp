#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/verify.hpp"

namespace lockstep {

/// A hash of each tensor of a checkpoint, and its counters. It stands for the checkpoint in a
/// comparison within this process, and takes next to no memory.
class StateDigest {
 public:
  explicit StateDigest(const Checkpoint& checkpoint);

  /// It leaves the update and the path to the caller. What only one of the two has differs too.
  [[nodiscard]] std::optional<Mismatch> compare(const StateDigest& other) const;

 private:
  /// By the name of the checkpoint's file, in the order that they are compared.
  std::vector<std::pair<std::string, Properties>> files_;
};

}  // namespace lockstep

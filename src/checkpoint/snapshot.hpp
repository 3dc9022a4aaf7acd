#pragma once

#include <filesystem>
#include <memory>

#include "lockstep/checkpoint.hpp"

namespace lockstep {

/// The state that a run goes back to. Its tensors are in memory, or else in a checkpoint on disk.
class Snapshot {
 public:
  /// `scratch` is for `move_to_disk`. The destructor removes it, if that was called.
  explicit Snapshot(std::filesystem::path scratch) : scratch_(std::move(scratch)) {}
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  ~Snapshot() { remove_scratch(); }

  /// It is in memory from now on.
  void replace(Checkpoint checkpoint);

  /// Writes it out, and frees the tensors.
  void move_to_disk();
  /// Frees the tensors, which the checkpoint at `path` has too.
  void leave_to(const std::filesystem::path& path);

  /// All but the tensors, which may be missing. It must not change while a `whole` is in use.
  [[nodiscard]] Checkpoint& fields() const { return *held_; }
  [[nodiscard]] std::shared_ptr<const Checkpoint> whole() const;

 private:
  void remove_scratch() noexcept;

  std::filesystem::path scratch_;
  bool wrote_scratch_ = false;
  std::shared_ptr<Checkpoint> held_;
  std::filesystem::path stored_;  ///< Empty while the tensors are in memory.
};

/// Its seed, its counts and its sections.
Checkpoint without_tensors(const Checkpoint& checkpoint);

}  // namespace lockstep

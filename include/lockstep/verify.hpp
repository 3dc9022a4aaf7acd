#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>

#include "lockstep/trainer.hpp"

/// Checks a run's checkpoints by training again. docs/verify.md says which runs allow that.
namespace lockstep {

struct VerifyOptions {
  /// The update of the checkpoint to start from, or 0 to start from the seed. By default it is the
  /// oldest checkpoint, or 0 if there is none before `to`.
  std::optional<std::int64_t> from{};
  /// The update of the last checkpoint to compare. By default it is the newest.
  std::optional<std::int64_t> to{};
  /// Unless empty, it is told of each checkpoint that equals the replay.
  std::function<void(const CheckpointReport&)> on_match{};
};

/// Where a run first differs from its replay.
struct Mismatch {
  std::int64_t update = 0;
  std::filesystem::path checkpoint{};
  /// The first of the checkpoint's files that differs. "model.safetensors" comes before
  /// "optimizer.safetensors", and "manifest.json" last.
  std::string file{};
  /// The first tensor by name that differs in that file, or the manifest's key.
  std::string name{};
  std::int64_t count = 0;  ///< How many differ in all the files.

  /// One sentence, which is what GoogleTest prints.
  friend std::ostream& operator<<(std::ostream& out, const Mismatch& mismatch);
};

/// Replays a span of the run that a `Trainer` left in a directory. It writes nothing there, and
/// takes no lock, so the run may still be training. One thread may use it.
class Verifier {
 public:
  /// Reads the span's checkpoints, which may be removed afterwards. Throws `DamagedCheckpoint` if
  /// one of them is damaged, and `UsageError` if there is no such span or it cannot be replayed.
  explicit Verifier(const std::filesystem::path& directory, VerifyOptions options = {});
  Verifier(const Verifier&) = delete;
  Verifier& operator=(const Verifier&) = delete;
  ~Verifier();

  [[nodiscard]] std::int64_t from() const;
  [[nodiscard]] std::int64_t to() const;
  /// One of the `Checkpoint::sections` at `to`, such as "settings". Empty if there is none.
  [[nodiscard]] Properties section(const std::string& name) const;

  /// Takes what the run's `Trainer` took, on any number of replicas. It trains from `from` on, and
  /// compares all the state with each later checkpoint. Returns nothing if all are the same.
  ///
  /// It ignores the options for the directory, the run's length and saving. The callbacks are
  /// called as in a run that resumes, except for `on_finish`, so leave out those that write files.
  /// To start from the seed, `replicas` must be as the run's were before its first update.
  ///
  /// Throws `UsageError` if the experiment is not the run's, or if the bits on this platform are
  /// not promised to be the run's. Throws `Error` if a callback stops it, and whatever
  /// `Trainer::run` throws. Call it once, or again after `ReplicaLost`.
  [[nodiscard]] std::optional<Mismatch> run(Coordinator& replicas, DataSource& data,
                                            TrainerOptions options);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "lockstep/trainer.hpp"
#include "src/support/event_log.hpp"

namespace lockstep {

/// How many batches each update takes, in a run that chooses that or replays the choices. It keeps
/// `batch-sizes.jsonl` in the run directory. Unlike all other state it does not go back in a
/// recovery, so the lost updates are made again as they were.
class BatchJournal {
 public:
  /// Throws `UsageError`, with the line, for a file to replay that is no journal, and if the run's
  /// directory has a user's file under the journal's name. It writes nothing before `rewrite` or
  /// `resume`.
  explicit BatchJournal(const TrainerOptions& options);

  /// A file to replay, with the choices that a checkpoint has. Its run began with `first` batches.
  static std::string text_from(const Checkpoint& checkpoint, int first);

  void rewrite();

  /// The choices that the checkpoint has stand, and those after it come from the file. Throws
  /// `UsageError` if the file to replay has other ones up to `update`.
  void resume(const Checkpoint& checkpoint, std::int64_t update);

  void save(Checkpoint& checkpoint) const;

  [[nodiscard]] int batches_in(std::int64_t update) const { return at(choices_, update); }

  /// The first update that a new choice may hold for.
  [[nodiscard]] std::int64_t open_from() const { return choices_.rbegin()->first + 1; }
  void record(const BatchChoiceReport& choice);

 private:
  /// By the first update that each holds for. There is always one for update 1.
  using Choices = std::map<std::int64_t, int>;

  static int at(const Choices& choices, std::int64_t update) {
    return std::prev(choices.upper_bound(update))->second;
  }
  /// The file to replay is then the journal too, and stays as the user wrote it.
  [[nodiscard]] bool replays_in_place() const;
  void require_agreement(const Choices& saved, std::int64_t update) const;

  std::filesystem::path path_;
  std::filesystem::path replay_;
  Choices choices_;
  std::optional<EventLog> log_;
};

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::watch {

struct Point {
  double update = 0;
  double value = 0;
};

/// Finite values, by rising update.
using Series = std::vector<Point>;

/// What a run's metrics.jsonl tells. Of an update that was made twice, the later counts.
struct RunHistory {
  /// A recovery, a resume or the like.
  struct Incident {
    std::int64_t update = 0;
    std::string kind;
    std::string detail;
  };

  struct Sample {
    std::string source;
    std::string reference;
    std::string translation;
  };

  /// The run may be going on. Lines that a crash has torn are passed over. Throws `UsageError` if
  /// there is no such file, or if it is over a limit.
  static RunHistory read(const std::filesystem::path& run);

  [[nodiscard]] std::int64_t last_update() const;
  /// Of the updates alone.
  [[nodiscard]] double seconds() const;
  /// The first validation with the lowest "loss", or with the highest of another metric.
  [[nodiscard]] std::optional<Point> best(const std::string& metric) const;

  std::string name;
  std::map<std::string, Series> training{};    ///< "loss", "lr", "seconds", "tokens_per_second".
  std::map<std::string, Series> validation{};  ///< "loss", and the model's metrics.
  /// Seconds by machine and rank, and then by phase. Older runs name no machine.
  std::map<std::pair<std::string, std::int64_t>, std::map<std::string, double>> phases{};
  std::vector<Incident> incidents{};
  std::map<std::int64_t, std::vector<Sample>> samples{};  ///< By update.
};

}  // namespace lockstep::watch

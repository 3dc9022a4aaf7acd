#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace lockstep {

/// What only a run's `metrics.jsonl` tells of its course. It leaves out the stretches that a crash
/// lost, since no checkpoint came of those.
struct RunLog {
  /// Empty if the run has no log. A line that makes no sense is passed over.
  static RunLog read(const std::filesystem::path& run);

  /// The updates that it resumed from, each with its `ResumeReport::platform_change`.
  std::map<std::int64_t, std::string> resumes;
  std::set<std::int64_t> validations;
};

}  // namespace lockstep

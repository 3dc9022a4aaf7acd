#include "apps/cli/train/config_history.hpp"

#include <fmt/core.h>

#include <charconv>
#include <map>

#include "apps/cli/train/own_files.hpp"
#include "lockstep/error.hpp"
#include "lockstep/files.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

fs::path config_until(const fs::path& run, std::int64_t update) {
  return run / "changes" / fmt::format("until-update-{:08}.yaml", update);
}

std::map<std::int64_t, fs::path> earlier_configs(const fs::path& run) {
  std::map<std::int64_t, fs::path> all;
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(run / "changes", absent)) {
    const std::string stem = path.stem();
    std::int64_t update = 0;
    std::from_chars(&stem[stem.rfind('-') + 1], &stem[stem.size()], update);
    if (path == config_until(run, update) && is_own_config(path)) all[update] = path;
  }
  return all;
}

}  // namespace

fs::path config_at(const fs::path& run, std::int64_t update) {
  const std::map<std::int64_t, fs::path> earlier = earlier_configs(run);
  const auto first = earlier.lower_bound(update);
  return first == earlier.end() ? run / "config.yaml" : first->second;
}

/// In this order, no crash loses the config of the checkpoint at `update`.
void write_config(const fs::path& run, const std::string& config, std::int64_t update,
                  bool changed) {
  // The user may have made the change by editing config.yaml, so the run has a copy of its own.
  const fs::path copy = run / ".lockstep-config";
  fs::path before = config_at(run, update);
  if (before == run / "config.yaml" && fs::is_regular_file(copy)) before = copy;
  if (changed && fs::is_regular_file(before)) {
    const fs::path kept = config_until(run, update);
    if (!is_own_config(kept))
      throw UsageError(kept.string() + " is not the run's own; move it away");
    fs::create_directories(kept.parent_path());
    write_file(kept, read_file(before));
  }
  write_file(copy, bytes_of(std::string(config_heading) + config));
  const fs::path path = run / "config.yaml";
  if (is_own_config(path)) {
    write_file(path, bytes_of(std::string(config_heading) + config));
  } else {
    fmt::print(stderr, "note: {} is not the run's own, so it stays as it is\n", path.string());
  }
  for (const auto& [until, stale] : earlier_configs(run)) {
    if (until > update || (until == update && !changed)) fs::remove(stale);
  }
}

}  // namespace lockstep::cli

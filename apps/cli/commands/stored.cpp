#include "apps/cli/commands/stored.hpp"

#include "lockstep/error.hpp"

namespace lockstep::cli {

Stored kind_of(const std::filesystem::path& path) {
  const auto has = [&path](const char* name) { return std::filesystem::exists(path / name); };
  if (!std::filesystem::exists(path)) throw UsageError(path.string() + " does not exist");
  if (has("metrics.jsonl") || has("checkpoints")) return Stored::run;
  if (has("manifest.json")) return Stored::checkpoint;
  if (has("config.json")) return Stored::model;
  throw UsageError(path.string() + " is not the directory of a run, a checkpoint or a model");
}

}  // namespace lockstep::cli

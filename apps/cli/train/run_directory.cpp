#include "apps/cli/train/run_directory.hpp"

#include <fmt/core.h>
#include <sys/file.h>

#include <cerrno>

#include "apps/cli/train/own_files.hpp"
#include "apps/nmt/model_directory.hpp"
#include "lockstep/trainer.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

void require_directory(const fs::path& out) {
  fs::path existing = fs::absolute(out);
  std::error_code ignored;
  while (!fs::exists(existing, ignored)) existing = existing.parent_path();
  if (!fs::is_directory(existing)) {
    throw UsageError(
        fmt::format("--out {}: {} is not a directory", out.string(), existing.string()));
  }
}

bool is_token_cache(const fs::path& path) {
  const std::string stem = path.stem();
  return path.extension() == ".tokens" &&
         (stem == "train" || stem == "valid" || stem.starts_with("train-") ||
          stem.starts_with("valid-"));
}

/// Throws `UsageError` if the run would write over something that no run has left there.
void require_nothing_lost(const TrainFlags& options, const fs::path& out) {
  const auto refuse_unless = [&](bool ours, const fs::path& name) {
    if (ours || !is_there(out / name)) return;
    throw UsageError(fmt::format(
        "--out {}: training would replace its '{}', which is not as this run wrote it; move that "
        "away, or give another --out",
        out.string(), name.string()));
  };
  const fs::path log = out / "metrics.jsonl";
  const bool resumes = !Trainer::checkpoints_in(out).empty();
  const fs::path config = out / "config.yaml";
  const bool has_config = fs::exists(config) && is_own_config(config) && !fs::is_empty(config);
  const bool has_log = fs::exists(log) && is_own_metrics(log);
  const bool is_run = resumes || (has_log && (has_config || !fs::is_empty(log)));
  for (const char* name : {"model", "best", "blueprint"}) {
    // A link is replaced, and what it points to stays.
    refuse_unless(is_run && (fs::is_symlink(out / name) || !nmt::holds_other_model(out / name)),
                  name);
  }
  refuse_unless(is_run, "config.yaml");
  refuse_unless(is_run || is_own_metrics(log), "metrics.jsonl");
  if (*options.profile) refuse_unless(is_own_trace(out / "trace.json"), "trace.json");
  if (options.learns_vocabulary() && !resumes) {
    refuse_unless(is_own_vocabulary(out / "vocabulary.spm"), "vocabulary.spm");
  }
  // A first start writes the lock and the cache before it is a run.
  const bool was_started = is_run || is_there(out / ".lock");
  if (!fs::is_directory(out / "cache")) return refuse_unless(false, "cache");
  for (const fs::path& path : fs::directory_iterator(out / "cache")) {
    if (is_token_cache(path)) refuse_unless(was_started, "cache" / path.filename());
  }
}

}  // namespace

RunDirectory::RunDirectory(const TrainFlags& options, Access access) try : path_(*options.out) {
  if (access == Access::read) return;
  require_directory(path_);
  require_nothing_lost(options, path_);
  lock();
} catch (const fs::filesystem_error& error) {
  throw UsageError(fmt::format("cannot use --out {}: {}: {}", *options.out, error.path1().string(),
                               error.code().message()));
}

void RunDirectory::lock() {
  std::error_code error;
  fs::create_directories(path_, error);
  if (!error) lock_.reset(std::fopen((path_ / ".lock").c_str(), "ae"));
  if (!lock_) {
    throw UsageError(fmt::format("cannot write to --out {}: {}", path_.string(),
                                 error ? error.message() : std::generic_category().message(errno)));
  }
  // A file system that has no locks is no reason to refuse.
  if (::flock(::fileno(lock_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw UsageError("another run is using " + path_.string());
  }
}

}  // namespace lockstep::cli

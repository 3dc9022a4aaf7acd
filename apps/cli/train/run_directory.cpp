#include "apps/cli/train/run_directory.hpp"

#include <fmt/core.h>
#include <sys/file.h>

#include <cerrno>

#include "apps/cli/train/own_files.hpp"
#include "apps/nmt/model_directory.hpp"
#include "lockstep/files.hpp"
#include "lockstep/trainer.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

/// In `.lock`, once a run has found that file and had no use for the name. It may well be one that
/// another run learned.
constexpr std::string_view given_vocabulary = "vocabulary.spm was given\n";

bool is_there(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

/// What a look at `--out` tells, before anything is written there.
struct Survey {
  explicit Survey(const fs::path& out)
      : resumes(!Trainer::checkpoints_in(out).empty()),
        is_run(resumes ||
               (is_there(out / "metrics.jsonl") && is_own_metrics(out / "metrics.jsonl"))) {
    const fs::path lock = out / ".lock";
    const bool locked = fs::is_regular_file(lock);
    has_given_vocabulary = locked && fs::file_size(lock) == given_vocabulary.size() &&
                           text_of(read_file(lock)) == given_vocabulary;
    has_others_lock = is_there(lock) && !has_given_vocabulary && !(locked && fs::is_empty(lock));
    was_started = is_run || (locked && !has_others_lock);
  }

  bool resumes;
  bool is_run;
  /// A first start writes the lock, the vocabulary and the cache before it is a run.
  bool was_started = false;
  bool has_given_vocabulary = false;
  bool has_others_lock = false;
};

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
         (stem == "train" || stem == "valid" || stem.starts_with("train-"));
}

/// Throws `UsageError` if the run would write over something that no run has left there.
void require_nothing_lost(const TrainFlags& options, const fs::path& out, const Survey& found) {
  const auto refuse_unless = [&](bool ours, const fs::path& name) {
    if (ours || !is_there(out / name)) return;
    throw UsageError(fmt::format(
        "--out {}: training would replace its '{}', which this run did not write; move that away, "
        "or give another --out",
        out.string(), name.string()));
  };
  for (const char* name : {"model", "best", "blueprint"}) {
    refuse_unless(
        found.is_run && !fs::is_symlink(out / name) && !nmt::holds_other_model(out / name), name);
  }
  for (const char* name : {"config.yaml", "metrics.jsonl"}) refuse_unless(found.is_run, name);
  if (*options.profile) refuse_unless(is_own_trace(out / "trace.json"), "trace.json");
  if (options.learns_vocabulary() && !found.resumes) {
    refuse_unless(found.was_started && !found.has_given_vocabulary &&
                      may_be_own_vocabulary(out / "vocabulary.spm"),
                  "vocabulary.spm");
  }
  if (!fs::is_directory(out / "cache")) return refuse_unless(false, "cache");
  for (const fs::path& path : fs::directory_iterator(out / "cache")) {
    if (is_token_cache(path)) refuse_unless(found.was_started, "cache" / path.filename());
  }
}

}  // namespace

RunDirectory::RunDirectory(const TrainFlags& options) try : path_(*options.out) {
  require_directory(path_);
  const Survey found(path_);
  require_nothing_lost(options, path_, found);
  lock();
  if (found.resumes || found.has_others_lock) return;
  const bool given = !options.learns_vocabulary() && is_there(path_ / "vocabulary.spm");
  if (given == found.has_given_vocabulary) return;
  // In place, since a new file would not hold the lock.
  fs::resize_file(path_ / ".lock", 0);
  if (given) fmt::print(lock_.get(), "{}", given_vocabulary);
  std::fflush(lock_.get());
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

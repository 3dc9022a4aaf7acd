#include "apps/cli/train/run_directory.hpp"

#include <fmt/core.h>
#include <sys/file.h>

#include <cerrno>

#include "lockstep/error.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

void require_usable(const fs::path& out) {
  fs::path existing = fs::absolute(out);
  std::error_code ignored;
  while (!fs::exists(existing, ignored)) existing = existing.parent_path();
  if (!fs::is_directory(existing)) {
    throw UsageError(
        fmt::format("--out {}: {} is not a directory", out.string(), existing.string()));
  }
  if (fs::exists(out / "metrics.jsonl")) return;
  for (const char* name : {"model", "best", "blueprint", "config.yaml"}) {
    if (fs::exists(out / name)) {
      throw UsageError(fmt::format(
          "--out {} is no run directory, and training would replace its '{}'", out.string(), name));
    }
  }
}

}  // namespace

RunDirectory::RunDirectory(fs::path path) : path_(std::move(path)) {
  require_usable(path_);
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

#include "src/checkpoint/checkpoint_store.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "src/checkpoint/checkpoint_files.hpp"
#include "src/support/files.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* folder = "checkpoints";
constexpr std::string_view prefix = "update-";

std::string checkpoint_name(std::int64_t update) { return fmt::format("{}{:08}", prefix, update); }

std::optional<std::int64_t> update_in(const std::string& name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  std::int64_t update = 0;
  const auto [end, error] = std::from_chars(&name[prefix.size()], &name[name.size()], update);
  return error == std::errc() && *end == '\0' ? std::optional(update) : std::nullopt;
}

/// A user's copy may be called "update-300", and a run never writes that.
bool has_own_name(const std::string& name) {
  const std::optional<std::int64_t> update = update_in(name);
  return update && name == checkpoint_name(*update);
}

/// It has a checkpoint's name, but is not even a damaged one. What cannot be read may be one.
bool is_look_alike(const fs::path& path) {
  std::error_code ignored;
  const auto lacks = [&](const char* name) {
    return fs::status(path / name, ignored).type() == fs::file_type::not_found;
  };
  return fs::exists(path, ignored) && lacks(manifest_file) && lacks(optimizer_file) &&
         !has_only_checkpoint_names(path);
}

/// The first release's names end in ".partial" alone, so what they hold has to tell.
bool is_left_by_a_crash(const fs::path& path) {
  if (path.string().ends_with(partial_suffix)) return true;
  return path.extension() == ".partial" &&
         (path.stem() == "removed" || has_own_name(path.stem())) && !fs::is_symlink(path) &&
         has_only_checkpoint_names(path);
}

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_all_ours(const fs::path& path) {
  return has_own_name(path.filename()) && !fs::is_symlink(path) && holds_only_a_checkpoint(path);
}

/// Adds `suffix` to its name, and a number if that name is taken.
void set_aside(const fs::path& path, std::string_view suffix) {
  fs::path aside = fmt::format("{}{}", path.string(), suffix);
  for (int number = 2; is_taken(aside); ++number) {
    aside = fmt::format("{}{}-{}", path.string(), suffix, number);
  }
  move_path(path, aside);
}

/// What a user has put under its name is no reason to stop the run.
void write_keeping_others(const fs::path& path, const Checkpoint& checkpoint) {
  if (!is_taken(path) || is_all_ours(path)) return write_checkpoint(path, checkpoint);
  const fs::path written = path.string() + partial_suffix;
  write_checkpoint(written, checkpoint);
  set_aside(path, ".kept");
  move_path(written, path);
}

}  // namespace

CheckpointStore::CheckpointStore(fs::path run, int keep_last, Listeners listeners)
    : run_(std::move(run)), keep_last_(keep_last), listeners_(std::move(listeners)) {}

fs::path CheckpointStore::path_of(std::int64_t update) const {
  return run_ / folder / checkpoint_name(update);
}

fs::path CheckpointStore::scratch() const {
  return run_ / folder / (std::string("snapshot") + partial_suffix);
}

std::vector<fs::path> CheckpointStore::list(const fs::path& run) {
  if (!fs::is_directory(run / folder)) return {};
  std::map<std::int64_t, fs::path> by_update;
  for (const fs::path& path : fs::directory_iterator(run / folder)) {
    const std::optional<std::int64_t> update = update_in(path.filename());
    if (!update || is_look_alike(path)) continue;
    if (has_own_name(path.filename()) || !by_update.contains(*update)) by_update[*update] = path;
  }
  std::vector<fs::path> paths;
  paths.reserve(by_update.size());
  for (const auto& [update, path] : by_update) paths.push_back(path);
  return paths;
}

std::optional<CheckpointStore::Newest> CheckpointStore::read_newest() const {
  std::vector<std::string> damage;
  for (std::vector<fs::path> all = list(run_); !all.empty(); all.pop_back()) {
    try {
      Checkpoint checkpoint = read_checkpoint(all.back());
      return Newest{all.back(), std::move(checkpoint), damage};
    } catch (const DamagedCheckpoint& error) {
      damage.emplace_back(error.what());
    }
  }
  if (damage.empty()) return std::nullopt;
  throw DamagedCheckpoint(fmt::format("no checkpoint is whole: {}; to start again, move {} away",
                                      fmt::join(damage, "; "), (run_ / folder).string()));
}

void CheckpointStore::tidy_up(const fs::path& last_good) const {
  if (!fs::is_directory(run_ / folder)) return;
  for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(run_ / folder), {})) {
    if (is_left_by_a_crash(path)) fs::remove_all(path);
  }
  for (std::vector<fs::path> all = list(run_); !all.empty() && all.back() != last_good;
       all.pop_back()) {
    set_aside(all.back(), ".damaged");
  }
}

void CheckpointStore::save(std::shared_ptr<const Checkpoint> checkpoint, std::int64_t update,
                           std::vector<std::int64_t> kept) {
  wait();
  writing_ = std::async(std::launch::async, [this, checkpoint = std::move(checkpoint), update,
                                             kept = std::move(kept)]() mutable {
    const auto held = std::move(checkpoint);  // Let go when written, not when waited for.
    CheckpointReport report{update, path_of(update)};
    write_keeping_others(report.path, *held);
    listeners_.in_background(report);
    prune(kept);
    return report;
  });
}

void CheckpointStore::poll() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    wait();
  }
}

void CheckpointStore::wait() {
  if (writing_.valid()) listeners_.in_poll_or_wait(writing_.get());
}

void CheckpointStore::prune(const std::vector<std::int64_t>& kept) const {
  const std::vector<fs::path> all = list(run_);
  for (std::size_t i = 0; keep_last_ > 0 && i + keep_last_ < all.size(); ++i) {
    const auto is_this = [&](std::int64_t update) { return path_of(update) == all[i]; };
    if (std::ranges::any_of(kept, is_this) || !is_all_ours(all[i])) continue;
    // Renamed first, so that a crash leaves no half of a checkpoint under a checkpoint's name.
    const fs::path doomed = run_ / folder / (std::string("removed") + partial_suffix);
    fs::remove_all(doomed);
    move_path(all[i], doomed);
    fs::remove_all(doomed);
  }
}

}  // namespace lockstep

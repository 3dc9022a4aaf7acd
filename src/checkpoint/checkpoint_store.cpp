#include "src/checkpoint/checkpoint_store.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "src/support/files.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* folder = "checkpoints";
constexpr std::string_view prefix = "update-";

}  // namespace

CheckpointStore::CheckpointStore(fs::path run, int keep_last, Listeners listeners)
    : run_(std::move(run)), keep_last_(keep_last), listeners_(std::move(listeners)) {}

fs::path CheckpointStore::path_of(std::int64_t update) const {
  return run_ / folder / fmt::format("{}{:08}", prefix, update);
}

std::vector<fs::path> CheckpointStore::list(const fs::path& run) {
  if (!fs::is_directory(run / folder)) return {};
  std::map<std::int64_t, fs::path> by_update;
  for (const fs::path& path : fs::directory_iterator(run / folder)) {
    const std::string name = path.filename();
    if (!name.starts_with(prefix)) continue;
    std::int64_t update = 0;
    const auto [end, error] = std::from_chars(&name[prefix.size()], &name[name.size()], update);
    if (error == std::errc() && *end == '\0') by_update[update] = path;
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
  throw DamagedCheckpoint(fmt::format("no checkpoint is whole: {}; to start again, remove {}",
                                      fmt::join(damage, "; "), (run_ / folder).string()));
}

void CheckpointStore::tidy_up(const fs::path& last_good) const {
  if (!fs::is_directory(run_ / folder)) return;
  for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(run_ / folder), {})) {
    if (path.extension() == partial_suffix) fs::remove_all(path);
  }
  for (std::vector<fs::path> all = list(run_); !all.empty() && all.back() != last_good;
       all.pop_back()) {
    const fs::path aside = all.back().string() + ".damaged";
    fs::remove_all(aside);
    move_path(all.back(), aside);
  }
}

void CheckpointStore::save(std::shared_ptr<const Checkpoint> checkpoint, std::int64_t update,
                           std::vector<std::int64_t> kept) {
  wait();
  writing_ = std::async(std::launch::async, [this, checkpoint = std::move(checkpoint), update,
                                             kept = std::move(kept)]() mutable {
    const auto held = std::move(checkpoint);  // Let go when written, not when waited for.
    CheckpointReport report{update, path_of(update)};
    write_checkpoint(report.path, *held);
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
    if (std::ranges::any_of(kept, [&](std::int64_t update) { return path_of(update) == all[i]; })) {
      continue;
    }
    // Renamed first, so that a crash leaves no half of a checkpoint under a checkpoint's name.
    const fs::path doomed = run_ / folder / (std::string("removed") + partial_suffix);
    fs::remove_all(doomed);
    move_path(all[i], doomed);
    fs::remove_all(doomed);
  }
}

}  // namespace lockstep

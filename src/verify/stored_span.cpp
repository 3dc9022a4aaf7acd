#include "src/verify/stored_span.hpp"

#include <map>

#include "src/support/require.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Listing = std::map<std::int64_t, fs::path>;

Listing listing_of(const fs::path& run) {
  Listing listing;
  for (const fs::path& path : Trainer::checkpoints_in(run)) {
    const std::string name = path.filename();
    const std::int64_t update = std::stoll(name.substr(name.find('-') + 1));
    if (update >= 0) listing[update] = path;
  }
  require(!listing.empty(), "{} has no checkpoint to verify; give the directory of a run",
          run.string());
  return listing;
}

/// Of a long list, it names only the neighbours of `update`.
void require_checkpoint(const fs::path& run, const Listing& listing, std::int64_t update,
                        std::string_view purpose) {
  if (listing.contains(update)) return;
  constexpr std::ptrdiff_t each_side = 6;
  const auto next = listing.lower_bound(update);
  const auto begin = std::ranges::prev(next, each_side, listing.begin());
  const auto end = std::ranges::next(next, each_side, listing.end());
  std::vector<std::string> shown;
  if (begin != listing.begin()) shown.emplace_back("...");
  for (auto each = begin; each != end; ++each) shown.push_back(std::to_string(each->first));
  if (end != listing.end()) shown.emplace_back("...");
  throw UsageError(fmt::format("{} has no checkpoint of update {} to {}; it has {}", run.string(),
                               update, purpose, fmt::join(shown, ", ")));
}

/// None if the run has pruned it since it was listed. A run renames a checkpoint before it removes
/// any file, so that cannot pass for damage.
std::optional<Checkpoint> read_unless_pruned(const fs::path& path) try {
  return read_checkpoint(path);
} catch (const UsageError&) {
  if (fs::exists(fs::symlink_status(path))) throw;
  return std::nullopt;
}

/// None if either end was pruned meanwhile. It reads the oldest first, as those go first.
std::optional<StoredSpan> try_to_read(const fs::path& run, const VerifyOptions& options) {
  const Listing listing = listing_of(run);
  const std::int64_t to = options.to.value_or(listing.rbegin()->first);
  require_checkpoint(run, listing, to, "end at");
  const std::int64_t oldest = listing.begin()->first;
  StoredSpan span{run, options.from.value_or(oldest < to ? oldest : 0)};
  if (span.from != 0) require_checkpoint(run, listing, span.from, "start from");
  require(span.from < to, "there is nothing to replay from update {} to update {}; {}", span.from,
          to, to > 0 ? "start earlier, or from 0 for the seed" : "the span must end later");

  if (span.from > 0) {
    span.start_path = listing.at(span.from);
    span.start = read_unless_pruned(span.start_path);
    if (!span.start) return std::nullopt;
  }
  for (const auto& [update, path] : listing) {
    if ((span.start && update <= span.from) || update > to) continue;
    if (const std::optional<Checkpoint> stored = read_unless_pruned(path)) {
      span.milestones.push_back({update,
                                 path,
                                 {.seed = stored->seed, .sections = stored->sections},
                                 StateDigest(*stored)});
    } else if (update == to) {
      return std::nullopt;
    }
  }
  return span;
}

}  // namespace

StoredSpan StoredSpan::read(const fs::path& run, const VerifyOptions& options) {
  constexpr int most_attempts = 20;
  for (int attempt = 0; attempt < most_attempts; ++attempt) {
    if (std::optional<StoredSpan> span = try_to_read(run, options)) return std::move(*span);
  }
  throw UsageError(fmt::format(
      "the run in {} removes its checkpoints faster than they can be read; verify it once it stops",
      run.string()));
}

}  // namespace lockstep

#include "src/verify/replayable.hpp"

#include <algorithm>
#include <ranges>

#include "src/checkpoint/experiment.hpp"
#include "src/checkpoint/sections.hpp"

namespace lockstep {
namespace {

void require_same_experiment(const std::filesystem::path& path, const Checkpoint& stored,
                             const Checkpoint& now, const Callbacks& callbacks) {
  const std::string change = experiment_change(stored, now);
  require(change.empty(), "cannot verify {}, which is of another experiment: {}", path.string(),
          change);
  const std::string unclaimed = callbacks.unclaimed_in(stored);
  require(unclaimed.empty(),
          "cannot verify {}: it has the state of {}, and no callback has that name()",
          path.string(), unclaimed);
}

bool follows_validation(const TrainerOptions& options) {
  return options.schedule.plateau ||
         std::ranges::any_of(options.group_schedules,
                             [](const auto& named) { return named.second.plateau.has_value(); });
}

}  // namespace

void require_repeatable(const StoredSpan& span, const RunLog& log) {
  const std::string run = span.run.string();
  Properties options = section_of(span.last().fields, "options");
  require(options["reduction"] != "fast",
          "cannot replay {}: it trained with the fast reduction, whose bits can differ each time",
          run);
  require(options["sync"] != "async",
          "cannot replay {}: it trained asynchronously, so its bits depended on the timing", run);

  const TrainerState start = span.start ? TrainerState::from(*span.start) : TrainerState{};
  require(start.update == span.from, "cannot start from {}: it holds update {}",
          span.start_path.string(), start.update);
  std::int64_t before = span.from;
  for (const Milestone& each : span.milestones) {
    require(TrainerState::from(each.fields).skipped_batches == start.skipped_batches,
            "cannot replay {} from update {} to update {}: it skipped batches there for lack of "
            "memory; choose a span without those updates",
            run, before, each.update);
    before = each.update;
  }

  // The checkpoints from the other platform may all have been pruned.
  for (const auto& [update, change] : std::views::reverse(log.resumes)) {
    require(change.empty() || update <= span.from || update >= span.last().update,
            "cannot replay {} across update {}, where it resumed on another platform: {}; give "
            "a span whose checkpoints all lie on one side of that update",
            run, update, change);
  }
}

void require_same_setting(const StoredSpan& span, const Run& replay) {
  Checkpoint now = replay.replicas.save_checkpoint();
  replay.save(now);
  require(span.from > 0 || now.updates.attempted == 0,
          "a replay from the seed needs a new Coordinator, and this one has made {} updates",
          now.updates.attempted);
  const auto changes = TrainerState::from(span.last().fields).changes;
  if (const auto crossed = changes.upper_bound(span.from); crossed != changes.end()) {
    throw UsageError(fmt::format(
        "the run was changed after update {}, so each side of that needs a replay of its own: {}",
        crossed->first, crossed->second));
  }
  if (span.start && !changes.contains(span.from))
    require_same_experiment(span.start_path, *span.start, now, replay.callbacks);

  // Where the start was computed does not matter. The newest come first, so that a span which
  // starts at the one that is refused will do.
  for (auto each = span.milestones.rbegin(); each != span.milestones.rend(); ++each) {
    require_same_experiment(each->path, each->fields, now, replay.callbacks);
    const std::string change = platform_change(each->fields, now);
    require(
        change.empty(),
        "cannot replay the updates before {}, since the same bits are not promised here: {}; {}",
        each->path.string(), change,
        each->update == span.last().update
            ? "verify it with the build, the hardware and the options that trained it"
            : fmt::format("start the span at update {} or later", each->update));
  }
}

void require_same_validations(const StoredSpan& span, const RunLog& log,
                              const TrainerOptions& options, const std::set<std::int64_t>& replayed,
                              std::int64_t update) {
  if (!follows_validation(options) || log.validations.empty()) return;
  for (std::int64_t at = span.from == 0 ? 0 : span.from + 1; at < update; ++at) {
    const bool logged = log.validations.contains(at);
    // A run also validates where it ends, which moves no plateau.
    if (logged == replayed.contains(at) || (logged && log.resumes.contains(at))) continue;
    throw UsageError(fmt::format(
        "cannot replay {}: its learning rate follows its validations, and only the {} validated "
        "after update {}; give the validation intervals that the run had there",
        span.run.string(), logged ? "run" : "replay", at));
  }
}

}  // namespace lockstep

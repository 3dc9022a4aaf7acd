#include "src/trainer/scheduler.hpp"

#include <algorithm>

#include "src/checkpoint/sections.hpp"

namespace lockstep {
namespace {

std::string schedule_name(const std::string& group) {
  return group.empty() ? "schedule" : "schedule of " + group;
}

void check_plateau(const Plateau& plateau) {
  require(plateau.factor > 0 && plateau.factor < 1,
          "a plateau's factor must be between 0 and 1, not {}", plateau.factor);
  require(plateau.floor >= 0 && plateau.floor <= 1, "a plateau's floor must be from 0 to 1, not {}",
          plateau.floor);
  require_at_least("a plateau's patience", plateau.patience, 0);
  require_at_least("a plateau's threshold", plateau.threshold, 0);
  require_at_least("a plateau's cooldown", plateau.cooldown, 0);
}

bool moves(const Step& step, const std::string& group) {
  return group.empty() || step.groups.empty() || std::ranges::count(step.groups, group) > 0;
}

}  // namespace

Scheduler::Scheduler(const TrainerOptions& options) {
  for (const auto& [group, schedule] : options.group_schedules) entries_[group].schedule = schedule;
  entries_[""].schedule = options.schedule;
  for (const auto& [group, entry] : entries_) {
    require(entry.schedule.curve != nullptr, "the {} has no curve; use schedule::constant()",
            schedule_name(group));
    if (!entry.schedule.plateau) continue;
    check_plateau(*entry.schedule.plateau);
    require(options.validation != nullptr, "reducing on a plateau needs validation data");
  }
}

UpdateOptions Scheduler::factors(std::int64_t epoch, double scaling) const {
  UpdateOptions options;
  for (const auto& [group, entry] : entries_) {
    const auto& [schedule, state] = entry;
    const std::int64_t step = state.step(schedule.per, epoch);
    const double factor = schedule(step);
    require(std::isfinite(factor) && factor >= 0, "the {} gives {} at step {}",
            schedule_name(group), factor, step);
    (group.empty() ? options.lr_scale : options.lr_scales[group]) =
        factor * state.plateau_factor * scaling;
  }
  return options;
}

void Scheduler::note_update(const std::vector<const Step*>& applied, double updates,
                            double batches) {
  for (auto& named : entries_) {
    if (std::ranges::none_of(applied,
                             [&](const Step* step) { return moves(*step, named.first); })) {
      continue;
    }
    named.second.state.updates += updates;
    named.second.state.batches += batches;
  }
}

void Scheduler::note_validation(double score) {
  for (auto& [group, entry] : entries_) {
    if (entry.schedule.plateau) entry.state.note_validation(*entry.schedule.plateau, score);
  }
}

void Scheduler::step_by_hand(const std::string& group) {
  const auto entry = entries_.find(group);
  require(entry != entries_.end() && entry->second.schedule.per == Per::hand,
          "there is no {} that is stepped by hand", schedule_name(group));
  ++entry->second.state.steps_by_hand;
}

void Scheduler::save(Checkpoint& checkpoint) const {
  for (const auto& [group, entry] : entries_)
    write_section(checkpoint, schedule_name(group), entry.state);
}

void Scheduler::load(const Checkpoint& checkpoint) {
  for (auto& [group, entry] : entries_)
    entry.state = read_section<State>(checkpoint, schedule_name(group));
}

std::int64_t Scheduler::State::step(Per unit, std::int64_t epoch) const {
  switch (unit) {
    case Per::batch:
      return static_cast<std::int64_t>(batches) + 1;
    case Per::epoch:
      return epoch;
    case Per::hand:
      return steps_by_hand + 1;
    default:
      return static_cast<std::int64_t>(updates) + 1;
  }
}

void Scheduler::State::note_validation(const Plateau& plateau, double score) {
  const double margin = std::isinf(plateau_score) ? 0 : std::abs(plateau_score) * plateau.threshold;
  const bool gain = score < plateau_score - margin;
  if (gain) plateau_score = score;
  plateau_length = gain || cooldown > 0 ? 0 : plateau_length + 1;
  if (cooldown > 0) --cooldown;
  if (plateau_length <= plateau.patience) return;
  plateau_factor = std::max(plateau_factor * plateau.factor, plateau.floor);
  plateau_length = 0;
  cooldown = plateau.cooldown;
}

}  // namespace lockstep

#include "src/trainer/trainer_state.hpp"

#include "src/checkpoint/sections.hpp"

namespace lockstep {

TrainerState TrainerState::from(const Checkpoint& checkpoint) {
  auto state = read_section<TrainerState>(checkpoint, "progress");
  require(state.update >= 0 && state.next.epoch >= 1 && state.next.batch >= 0,
          "the checkpoint's place in the data makes no sense");
  for (const auto& [update, score] : section_of(checkpoint, "best")) {
    state.best.emplace(number_in<double>("best", "score", score),
                       number_in<std::int64_t>("best", "update", update));
  }
  for (const auto& [update, words] : section_of(checkpoint, "changes")) {
    state.changes[number_in<std::int64_t>("changes", "update", update)] = words;
  }
  return state;
}

void TrainerState::save(Checkpoint& checkpoint) const {
  write_section(checkpoint, "progress", *this);
  for (const auto& [score, at] : best) {
    checkpoint.sections["best"][std::to_string(at)] = fmt::to_string(score);
  }
  for (const auto& [at, words] : changes)
    checkpoint.sections["changes"][std::to_string(at)] = words;
}

bool TrainerState::note_validation(double score, double min_delta, bool scheduled) {
  validated_update = update;
  if (scheduled) {
    const bool gain = score < score_to_beat - min_delta;
    validations_without_gain = gain ? 0 : validations_without_gain + 1;
    if (gain) score_to_beat = score;
  }
  const bool is_best = score < best_score;
  if (is_best) best_score = score;
  return is_best;
}

bool TrainerState::rank_among_best(double score, std::size_t count) {
  if (std::isnan(score)) return false;
  best.emplace(score, update);
  while (best.size() > count) best.erase(std::prev(best.end()));
  return best.contains({score, update});
}

std::vector<std::int64_t> TrainerState::best_updates() const {
  std::vector<std::int64_t> updates;
  updates.reserve(best.size());
  for (const auto& [score, at] : best) updates.push_back(at);
  return updates;
}

std::vector<std::int64_t> TrainerState::kept_updates() const {
  std::vector<std::int64_t> updates = best_updates();
  for (const auto& [at, words] : changes) updates.push_back(at);
  return updates;
}

void TrainerState::note_change(std::string words, DataSource& data) {
  changes[update] = std::move(words);
  if (next.batch > 0 && next.batch >= data.batch_count(next.epoch)) next = {next.epoch + 1, 0};
}

}  // namespace lockstep

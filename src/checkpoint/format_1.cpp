#include "src/checkpoint/format_1.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

namespace lockstep {
namespace {

/// A sentence of format 1, which must never change. Each {hole} becomes the field NAME.hole, and {}
/// becomes NAME itself. {*} is a list of key=value, and {...} the sentences that follow.
struct Sentence {
  std::string_view pattern;
  Properties implied{};  ///< Holes that the wording itself fills.
};

using Sentences = std::vector<Sentence>;

/// Whether a hole can hold the user's own text. Any other holds one word or number.
bool is_free_text(std::string_view hole) {
  constexpr std::array names{"", "*", "...", "rule", "state", "objective", "groups", "metric"};
  return std::ranges::count(names, hole) > 0;
}

/// Each hole takes the shortest text with which the rest matches too.
bool match(std::string_view pattern, std::string_view text, Properties& holes) {
  const std::string_view words = pattern.substr(0, pattern.find('{'));
  if (words == pattern || !text.starts_with(words)) return text == pattern;
  text.remove_prefix(words.size());
  const std::size_t close = pattern.find('}');
  const std::string hole(pattern.substr(words.size() + 1, close - words.size() - 1));
  const std::size_t most =
      is_free_text(hole) ? text.size() : std::min(text.find_first_of(" ,;"), text.size());
  for (std::size_t size = 0; size <= most; ++size) {
    if (!match(pattern.substr(close + 1), text.substr(size), holes)) continue;
    holes[hole] = text.substr(0, size);
    return true;
  }
  return false;
}

/// A key may hold spaces or equals signs, but its number does not.
void add_options(const std::string& name, std::string_view list, Properties& fields) {
  while (list.find('=') != std::string_view::npos) {
    const std::string_view item = list.substr(0, list.find(' ', list.find('=')));
    const std::size_t sign = item.rfind('=');
    fields[fmt::format("{}.options.{}", name, item.substr(0, sign))] = item.substr(sign + 1);
    list.remove_prefix(std::min(item.size() + 1, list.size()));
  }
}

/// Adds the fields of the first sentence that matches, and returns its {...}.
std::optional<std::string> parse(const std::string& text, const Sentences& sentences,
                                 const std::string& name, Properties& fields) {
  for (auto [pattern, holes] : sentences) {
    if (!match(pattern, text, holes)) continue;
    add_options(name, holes["*"], fields);
    for (const auto& [hole, value] : holes) {
      if (hole != "*" && hole != "...")
        fields[hole.empty() ? name : fmt::format("{}.{}", name, hole)] = value;
    }
    return holes["..."];
  }
  return std::nullopt;
}

/// Moves the sentences under `key` to fields. In `name`, {} stands for an item's number. A key that
/// ends in " of " is that of each parameter group, and {} then stands for the group.
struct Rule {
  std::string_view key;
  std::string_view name;
  Sentences sentences;
};

void upgrade(const std::vector<Rule>& rules, Properties& from, Properties& to) {
  for (const auto& [key, text] : Properties(from)) {
    for (const auto& [known, name, sentences] : rules) {
      const bool of_group = known.ends_with(" of ") && key.starts_with(known);
      if (key != known && !of_group) continue;
      Properties fields;
      std::optional<std::string> rest = text;
      for (int item = 1; rest && (item == 1 || !rest->empty()); ++item) {
        const std::string which = of_group ? key.substr(known.size()) : std::to_string(item);
        rest = parse(*rest, sentences, fmt::format(fmt::runtime(name), which), fields);
      }
      if (!rest) continue;
      from.erase(key);
      to.merge(fields);
    }
  }
}

std::vector<Rule> coordinator_rules() {
  const Sentences optimizers{
      {"custom {rule} lr={lr} {*}", {{"", "custom"}}},
      {"custom {rule} lr={lr}", {{"", "custom"}}},
      {"sgd lr={lr} momentum={momentum} nesterov={nesterov} weight_decay={weight_decay}",
       {{"", "sgd"}}},
      {"{} lr={lr} beta1={beta1} beta2={beta2} eps={eps} weight_decay={weight_decay} amsgrad",
       {{"amsgrad", "true"}}},
      {"{} lr={lr} beta1={beta1} beta2={beta2} eps={eps} weight_decay={weight_decay}",
       {{"amsgrad", "false"}}},
      {"{} lr={lr} lr_decay={lr_decay} weight_decay={weight_decay} "
       "initial_accumulator_value={initial_accumulator_value} eps={eps}"},
      {"{}"}};
  return {{"optimizer", "optimizer", optimizers},
          {"optimizer of ", "groups.{}.optimizer", optimizers},
          {"clip_norm of ", "groups.{}.clip_norm", {{"{}"}}},
          {"parameters of ", "groups.{}.parameters", {{"{}"}}},
          {"loss scaling", "loss_scaling", {{"from {initial}, doubling after {growth_interval}"}}},
          {"sync",
           "sync",
           {{"the rule {rule} every {period} with [{state}] {*}", {{"", "custom"}}},
            {"the rule {rule} every {period} with [{state}]", {{"", "custom"}}},
            {"{} every {period} on the {graph} graph, overlapped", {{"overlap", "true"}}},
            {"{} every {period} on the {graph} graph", {{"overlap", "false"}}},
            {"{} every {period}"}}}};
}

std::vector<Rule> trainer_rules() {
  const Sentences schedules{
      {"per {per}, {...}"},
      {"by {per}, {...}"},
      {"per update", {{"per", "update"}}},
      {"per batch", {{"per", "batch"}}},
      {"per epoch", {{"per", "epoch"}}},
      {"by hand", {{"per", "hand"}}},
      {"plateau factor={plateau.factor} patience={plateau.patience} threshold={plateau.threshold} "
       "cooldown={plateau.cooldown} floor={plateau.floor}"}};
  const Properties plain{{"objective", ""}, {"groups", ""}, {"every", "1"}};
  return {
      {"the batches", "data", {{"{}"}}},
      {"the schedule", "schedule", schedules},
      {"the schedule of ", "groups.{}.schedule", schedules},
      {"the scaling",
       "scaling",
       {{"{rule} from {base_batches} batches, with a journal of sizes", {{"journal", "true"}}},
        {"{rule} from {base_batches} batches", {{"journal", "false"}}}}},
      {"the steps",
       "steps.{}",
       {{"plain, {...}", plain},
        {"plain", plain},
        {"'{objective}' on [{groups}] every {every}, {...}"},
        {"'{objective}' on [{groups}] every {every}"}}},
      {"the monitored value",
       "monitor",
       {{"the {best} mean loss of the averaged weights", {{"metric", ""}, {"weights", "averaged"}}},
        {"the {best} {metric} of the averaged weights", {{"weights", "averaged"}}},
        {"the {best} mean loss", {{"metric", ""}, {"weights", "current"}}},
        {"the {best} {metric}", {{"weights", "current"}}}}}};
}

std::vector<Rule> program_rules() {
  return {{"the vocabulary", "vocabulary", {{"{pieces} pieces, hash {hash}"}}},
          {"the validation data", "validation", {{"{pairs} pairs, hash {hash}"}}},
          {"the initial weights", "initial_weights", {{"{hash}"}}},
          {"the cosine schedule's last update", "cosine", {{"{last_update}"}}},
          {"--vocab-size", "", {{"not used"}}},
          {"the training data",
           "corpora.{}",
           {{"{pairs} pairs, hash {hash}; {...}"},
            {"{pairs} pairs, hash {hash}"},
            {"{pairs} pairs, hash {hash}, weight {weight}; {...}"},
            {"{pairs} pairs, hash {hash}, weight {weight}"}}}};
}

}  // namespace

void upgrade_format_1(std::map<std::string, Properties>& sections) {
  const auto has = [&](const char* section, const char* key) {
    return sections.contains(section) && sections.at(section).contains(key);
  };
  // A loop of the user's own may have given these names to other sections.
  if (has("options", "precision"))
    upgrade(coordinator_rules(), sections["options"], sections["options"]);
  if (!has("progress", "validated_update")) return;
  Properties& settings = sections["settings"];
  upgrade(trainer_rules(), settings, sections["trainer"]);
  // Only `lockstep train` has this callback. Any other program's settings are its own.
  if (sections.contains("callback run writer")) upgrade(program_rules(), settings, settings);
}

}  // namespace lockstep

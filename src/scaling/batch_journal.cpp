#include "src/scaling/batch_journal.hpp"

#include <climits>
#include <sstream>

#include "lockstep/files.hpp"
#include "src/checkpoint/sections.hpp"
#include "src/support/json.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Choice = std::pair<std::int64_t, int>;

constexpr const char* journal_section = "batch sizes";

std::optional<Choice> choice_in(const std::string& line) {
  try {
    const nlohmann::json object = parse_json(line);
    const auto count = [&](const char* key, std::uint64_t most) -> std::int64_t {
      const nlohmann::json& value = object.at(key);
      return value.is_number_unsigned() && value <= most ? value.get<std::int64_t>() : 0;
    };
    const Choice choice{count("update", INT64_MAX - 1),
                        static_cast<int>(count("batches", INT_MAX))};
    if (choice.first > 0 && choice.second > 0) return choice;
  } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): it has none.
  }
  return std::nullopt;
}

/// `on_bad_line` gets the number of a line that is neither a choice nor blank.
std::map<std::int64_t, int> read_choices(const fs::path& path,
                                         const std::function<void(int)>& on_bad_line) {
  std::map<std::int64_t, int> choices;
  std::istringstream text{std::string(text_of(read_file(path)))};
  int number = 1;
  for (std::string line; std::getline(text, line); ++number) {
    if (const std::optional<Choice> choice = choice_in(line)) {
      choices[choice->first] = choice->second;
    } else if (line.find_first_not_of(" \t\r") != std::string::npos) {
      on_bad_line(number);
    }
  }
  return choices;
}

}  // namespace

BatchJournal::BatchJournal(const TrainerOptions& options)
    : path_(options.directory / "batch-sizes.jsonl"),
      replay_(options.scaling.replay),
      choices_{{1, options.batches_per_update}} {
  if (replay_.empty()) return;
  choices_ = read_choices(replay_, [this](int line) {
    throw UsageError(fmt::format(
        R"(line {} of {} is no choice of a batch size, such as {{"update": 1, "batches": 8}})",
        line, replay_.string()));
  });
  require(choices_.contains(1), "{} has no batch size for update 1", replay_.string());
}

void BatchJournal::resume(const Checkpoint& checkpoint, std::int64_t update) {
  Choices saved{{1, batches_in(1)}};
  for (const auto& [from, batches] : section_of(checkpoint, journal_section)) {
    saved[number_in<std::int64_t>(journal_section, "update", from)] =
        number_in<int>(journal_section, "count", batches);
  }
  if (replay_.empty()) {
    choices_ = saved;
    // A crash can cut a line short, before the update that it is for has begun.
    if (fs::exists(path_)) choices_.merge(read_choices(path_, [](int /*line*/) {}));
  } else {
    require_agreement(saved, update);
  }
  rewrite();
}

void BatchJournal::require_agreement(const Choices& saved, std::int64_t update) const {
  for (const Choices* each : {&saved, &choices_}) {
    for (const auto& [from, batches] : *each) {
      require(from > update || at(saved, from) == batches_in(from),
              "cannot resume with {}: it has {} batches in update {}, where this run took {}",
              replay_.string(), batches_in(from), from, at(saved, from));
    }
  }
}

/// It leaves out the choices that changed nothing, so that it stays small.
void BatchJournal::save(Checkpoint& checkpoint) const {
  int before = 0;
  for (const auto& [from, batches] : choices_) {
    if (std::exchange(before, batches) == batches) continue;
    checkpoint.sections[journal_section][std::to_string(from)] = std::to_string(batches);
  }
}

void BatchJournal::record(const BatchChoiceReport& choice) {
  choices_[choice.update] = choice.batches;
  log_->write("batch_size", {{"update", choice.update}, {"batches", choice.batches}});
}

void BatchJournal::rewrite() {
  std::string text;
  for (const auto& [from, batches] : choices_) {
    text +=
        fmt::format(R"({{"event":"batch_size","update":{},"batches":{}}})", from, batches) + "\n";
  }
  write_file(path_, bytes_of(text));
  log_.emplace(path_);
}

}  // namespace lockstep

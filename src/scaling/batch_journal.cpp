#include "src/scaling/batch_journal.hpp"

#include <algorithm>
#include <climits>
#include <ranges>

#include "src/checkpoint/sections.hpp"
#include "src/support/files.hpp"
#include "src/support/json.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Choice = std::pair<std::int64_t, int>;

constexpr const char* journal_section = "batch sizes";
constexpr std::string_view journal_start = R"({"event":"batch_size","update":1,"batches":)";
constexpr std::size_t max_journal_bytes = 60'000'000;
constexpr std::ptrdiff_t max_journal_lines = 1'200'000;
constexpr std::size_t max_journal_line_bytes = 65'536;

std::optional<Choice> choice_in(std::string_view line) {
  if (line.size() > max_journal_line_bytes || !within_json_limits(line)) return std::nullopt;
  const auto object = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  const auto count = [&](const char* key, std::uint64_t most) -> std::int64_t {
    const auto value = object.find(key);
    const bool fits =
        value != object.end() && value->is_number_unsigned() && value->get<std::uint64_t>() <= most;
    return fits ? value->get<std::int64_t>() : 0;
  };
  const Choice choice{count("update", INT64_MAX - 1), static_cast<int>(count("batches", INT_MAX))};
  return choice.first > 0 && choice.second > 0 ? std::optional(choice) : std::nullopt;
}

/// `on_bad_line` gets the number of a line that is neither a choice nor blank.
std::map<std::int64_t, int> read_choices(const fs::path& path,
                                         const std::function<void(int)>& on_bad_line) {
  const Bytes file = read_head(path, max_journal_bytes + 1);
  const std::string_view text = text_of(file);
  require(text.size() <= max_journal_bytes && std::ranges::count(text, '\n') <= max_journal_lines,
          "{} is too large for a journal of batch sizes: it is over {} bytes or {} lines",
          path.string(), max_journal_bytes, max_journal_lines);
  std::map<std::int64_t, int> choices;
  int number = 0;
  for (const auto each : std::views::split(text, '\n')) {
    const std::string_view line(each.begin(), each.end());
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    if (const std::optional<Choice> choice = choice_in(line)) {
      choices[choice->first] = choice->second;
    } else {
      on_bad_line(number);
    }
  }
  return choices;
}

std::map<std::int64_t, int> saved_choices(const Checkpoint& checkpoint, int first) {
  std::map<std::int64_t, int> saved{{1, first}};
  for (const auto& [from, batches] : section_of(checkpoint, journal_section)) {
    saved[number_in<std::int64_t>(journal_section, "update", from)] =
        number_in<int>(journal_section, "count", batches);
  }
  return saved;
}

std::string lines_for(const std::map<std::int64_t, int>& choices) {
  std::string text;
  for (const auto& [from, batches] : choices) {
    text +=
        fmt::format(R"({{"event":"batch_size","update":{},"batches":{}}})", from, batches) + "\n";
  }
  return text;
}

}  // namespace

std::string BatchJournal::text_from(const Checkpoint& checkpoint, int first) {
  return lines_for(saved_choices(checkpoint, first));
}

BatchJournal::BatchJournal(const TrainerOptions& options)
    : path_(options.directory / "batch-sizes.jsonl"),
      replay_(options.scaling.replay),
      choices_{{1, options.batches_per_update}} {
  if (!replays_in_place()) require_own_file(path_, journal_start, "journal of batch sizes");
  if (replay_.empty()) return;
  choices_ = read_choices(replay_, [this](int line) {
    throw UsageError(fmt::format(
        R"(line {} of {} is no choice of a batch size, such as {{"update": 1, "batches": 8}})",
        line, replay_.string()));
  });
  require(choices_.contains(1), "{} has no batch size for update 1", replay_.string());
}

void BatchJournal::resume(const Checkpoint& checkpoint, std::int64_t update) {
  const Choices saved = saved_choices(checkpoint, batches_in(1));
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

bool BatchJournal::replays_in_place() const {
  std::error_code absent;
  return fs::equivalent(replay_, path_, absent);
}

void BatchJournal::rewrite() {
  if (replays_in_place()) return;
  write_file(path_, bytes_of(lines_for(choices_)));
  log_.emplace(path_);
}

}  // namespace lockstep

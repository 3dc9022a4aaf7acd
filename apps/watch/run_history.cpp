#include "apps/watch/run_history.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>

#include "apps/text/limits.hpp"
#include "apps/text/lines.hpp"
#include "lockstep/error.hpp"

namespace lockstep::watch {
namespace {

using nlohmann::json;

/// A sample holds three lines of text.
constexpr text::JsonLimits event_limits{.mebibytes = 16, .values = 100'000};
constexpr std::size_t max_torn_lines = 10'000;

// The page compares each of these with every other, so further ones are left out.
constexpr std::size_t max_phases = 100;
constexpr std::size_t max_samples = 100;
constexpr std::size_t max_metrics = 30;

/// Whether the field is absent, or a count that a double holds exactly.
bool is_count(const json& event, const char* key) {
  const auto field = event.find(key);
  return field == event.end() ||
         (field->is_number_unsigned() && field->get<std::uint64_t>() < std::uint64_t{1} << 53);
}

void forget_from(std::map<std::string, Series>& curves, std::int64_t update) {
  for (auto& [name, series] : curves) {
    while (!series.empty() && series.back().update >= static_cast<double>(update))
      series.pop_back();
  }
}

void add_points(std::map<std::string, Series>& curves, const json& event,
                const std::vector<std::string>& names) {
  forget_from(curves, event.at("update"));
  for (const std::string& name : names) {
    const json value = event.value(name, json());
    if (value.is_number() && std::isfinite(value.get<double>())) {
      curves[name].push_back({event.at("update"), value});
    }
  }
}

void note_update(RunHistory& history, json event) {
  const std::int64_t update = event.at("update");
  forget_from(history.validation, update);
  history.samples.erase(history.samples.lower_bound(update), history.samples.end());
  event["tokens_per_second"] = event.at("tokens").get<double>() / event.at("seconds").get<double>();
  add_points(history.training, event, {"loss", "lr", "seconds", "tokens_per_second"});
}

void note_validation(RunHistory& history, const json& event) {
  // The last two are sums that the Transformer keeps beside its loss.
  static const std::set<std::string> no_scores{"event", "update", "tokens", "sentences", "nll"};
  std::vector<std::string> names{"loss"};
  std::size_t known = history.validation.size();
  for (const auto& [name, value] : event.items()) {
    if (name == "loss" || no_scores.contains(name)) continue;
    if (history.validation.contains(name) || known++ < max_metrics) names.push_back(name);
  }
  add_points(history.validation, event, names);
}

void note_time(RunHistory& history, const json& event, std::set<std::string>& phases) {
  const std::pair<std::string, std::int64_t> replica(event.value("machine", ""), event.at("rank"));
  for (const auto& [phase, seconds] : event.items()) {
    if (phase == "event" || phase == "update" || phase == "rank" || phase == "machine") continue;
    if (phases.size() < max_phases) phases.insert(phase);
    if (phases.contains(phase)) history.phases[replica][phase] += seconds.get<double>();
  }
}

void note_event(RunHistory& history, const json& event, std::set<std::string>& phases) {
  if (!is_count(event, "update") || !is_count(event, "rank")) return;
  const std::string kind = event.at("event");
  const std::int64_t update = event.value("update", history.last_update());
  if (kind == "update") {
    note_update(history, event);
  } else if (kind == "validation") {
    note_validation(history, event);
  } else if (kind == "sample") {
    const RunHistory::Sample sample{event.at("source"), event.at("reference"),
                                    event.at("translation")};
    if (history.samples[update].size() < max_samples) history.samples[update].push_back(sample);
  } else if (kind == "time") {
    note_time(history, event, phases);
  } else if (kind == "recovery") {
    history.incidents.push_back(
        {update, kind,
         fmt::format("{}; back to update {}", event.at("cause").get<std::string>(),
                     event.at("from_update").dump())});
  } else if (kind == "resume") {
    history.incidents.push_back({update, kind, event.at("platform_change")});
  } else if (kind == "out_of_memory" || kind == "damaged_checkpoint") {
    history.incidents.push_back({update, kind, event.at("cause")});
  }
}

/// As `std::getline`, but it stops just past the limit.
bool next_line(std::istream& file, std::string& line) {
  line.clear();
  for (char byte = 0; line.size() <= event_limits.mebibytes << 20 && file.get(byte); line += byte) {
    if (byte == '\n') return true;
  }
  return !line.empty();
}

}  // namespace

RunHistory RunHistory::read(const std::filesystem::path& run) {
  const std::filesystem::path path = run / "metrics.jsonl";
  if (std::filesystem::exists(path)) text::require_regular_file(path);
  std::ifstream file(path);
  if (!file) {
    throw UsageError(fmt::format("{} is no run: cannot read {}: {}", run.string(), path.string(),
                                 std::generic_category().message(errno)));
  }
  RunHistory history{run.string()};
  std::set<std::string> phases;
  std::size_t number = 0;
  std::size_t torn = 0;
  for (std::string line; next_line(file, line);) {
    event_limits.check(line, fmt::format("line {} of {}", ++number, path.string()));
    const json event = json::parse(line, nullptr, false);
    if (!event.contains("event") && ++torn > max_torn_lines) {
      throw UsageError(fmt::format("{} is over the limit of {} lines that are no events",
                                   path.string(), text::with_commas(max_torn_lines)));
    }
    try {
      note_event(history, event, phases);
    } catch (const json::exception&) {  // NOLINT(bugprone-empty-catch): torn, or a program's own.
    }
  }
  return history;
}

std::int64_t RunHistory::last_update() const {
  const auto found = training.find("seconds");
  return found == training.end() || found->second.empty()
             ? 0
             : std::llround(found->second.back().update);
}

double RunHistory::seconds() const {
  if (last_update() == 0) return 0;
  double sum = 0;
  for (const Point& point : training.at("seconds")) sum += point.value;
  return sum;
}

std::optional<Point> RunHistory::best(const std::string& metric) const {
  const auto found = validation.find(metric);
  if (found == validation.end() || found->second.empty()) return std::nullopt;
  const double sign = metric == "loss" ? 1 : -1;
  return std::ranges::min(found->second, {}, [sign](Point point) { return sign * point.value; });
}

}  // namespace lockstep::watch

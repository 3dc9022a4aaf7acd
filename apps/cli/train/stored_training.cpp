#include "apps/cli/train/stored_training.hpp"

#include <fmt/format.h>

#include <map>
#include <utility>
#include <vector>

#include "apps/cli/train/config_history.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

/// By the flag's name, and empty unless it is given.
std::map<std::string, Words> places_in(const MovedInputs& moved) {
  std::map<std::string, Words> places;
  for (const auto& list :
       {moved.sources, moved.targets, moved.tables, moved.teacher, moved.valid_sets})
    places[list.name()] = *list;
  for (const auto& one : {moved.valid_source, moved.valid_target, moved.valid_table,
                          moved.init_from, moved.spm_model}) {
    places[one.name()] = one.given() ? Words{*one} : Words();
  }
  return places;
}

/// What came from a pipe is gone, and to read that again would wait for ever.
void require_still_there(const Setting& input) {
  for (const std::string& path : input.values) {
    std::error_code absent;
    if (path != "-" && (fs::is_regular_file(path, absent) || fs::is_directory(path, absent)))
      continue;
    throw UsageError(fmt::format(
        "the run read --{0} from {1}, which {2}; give its new place with --{0}", input.name, path,
        path == "-" || fs::exists(path, absent) ? "cannot be read again" : "is missing"));
  }
}

void move_inputs(std::vector<Setting>& settings, const MovedInputs& moved) {
  const std::map<std::string, Words> places = places_in(moved);
  for (const auto& [name, paths] : places) {
    const auto stored = std::ranges::find(settings, name, &Setting::name);
    const std::size_t count = stored == settings.end() ? 0 : stored->values.size();
    if (paths.empty()) continue;
    if (paths.size() != count) {
      throw UsageError(
          fmt::format("--{} must name as many files as it did for the run, which is {}, not {}",
                      name, count, paths.size()));
    }
    stored->values = paths;
  }
  for (const Setting& setting : settings) {
    if (!setting.has_maps && places.contains(setting.name) && places.at(setting.name).empty())
      require_still_there(setting);
  }
}

/// The names that `TrainInputs::fingerprints` gives, each with its input in words. A change to one
/// can change the fingerprints of those after it.
std::vector<std::pair<std::string, std::string>> inputs_in_words(const TrainFlags& o) {
  std::string given = *o.init_from + *o.spm_model;  // They exclude each other.
  if (given.empty()) given = "the teacher";
  std::vector<std::pair<std::string, std::string>> all{
      {"teacher", fmt::format("the teacher in {}", fmt::join(*o.teacher, " and "))},
      {"vocabulary",
       o.learns_vocabulary() ? "the vocabulary in " + *o.out : "the vocabulary of " + given},
      {"initial_weights", "the model in " + *o.init_from}};
  if (*o.extend_vocab) all[1].second += ", as the training text extends it,";
  int corpora = 0;
  const auto add_corpus = [&](const std::string& files) {
    all.emplace_back(fmt::format("corpora.{}", ++corpora), "the training text of " + files);
  };
  for (std::size_t i = 0; i < o.sources->size(); ++i)
    add_corpus(o.sources->at(i) + " and " + o.targets->at(i));
  for (const std::string& table : *o.tables) add_corpus(table);
  if (const std::vector<HeldOutFiles> sets = o.held_out(); !sets.empty()) {
    all.emplace_back("validation",
                     fmt::format("the validation text of {}", fmt::join(sets[0].paths, " and ")));
  }
  return all;
}

}  // namespace

std::unique_ptr<const TrainFlags> stored_flags(const fs::path& run, std::int64_t update,
                                               const MovedInputs& moved) {
  const fs::path config = config_at(run, update);
  if (!fs::is_regular_file(config)) {
    throw UsageError(
        fmt::format("{} is missing, so the run's flags are unknown; a run that a program of your "
                    "own trained needs the library's Verifier",
                    config.string()));
  }
  std::vector<Setting> settings = read_config(config);
  move_inputs(settings, moved);

  Words words{"train"};
  for (const Setting& setting : settings) {
    for (const std::string& value : setting.values)
      words.push_back(fmt::format("--{}={}", setting.name, value));
  }
  words.push_back("--out=" + fs::absolute(run).string());
  std::vector<const char*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), [](const auto& word) { return word.c_str(); });

  auto options = std::make_unique<TrainFlags>();
  try {
    if (!options->flags.parse(arguments)) throw UsageError("it asks for help");
    check_corpora(*options);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot use {}: {}", config.string(), error.what()));
  }
  for (const HeldOutFiles& set : options->held_out()) {
    if (!set.name.empty() && !moved.valid_sets.given())
      require_still_there({"valid-sets", set.paths});
  }
  return options;
}

void require_same_inputs(const TrainFlags& options, const TrainInputs& inputs,
                         Properties settings) {
  Properties now = inputs.fingerprints(options);
  for (const auto& [name, in_words] : inputs_in_words(options)) {
    const std::string& was = settings[name + ".hash"];
    const std::string& is = now[name + ".hash"];
    // If one has no such input at all, it is the flags that differ, which the library will say.
    if (was == is || was.empty() || is.empty()) continue;
    throw UsageError(fmt::format(
        "{} has changed since the run read it: its fingerprint was {} and is now {}; a replay "
        "needs the original",
        in_words, was, is));
  }
}

}  // namespace lockstep::cli

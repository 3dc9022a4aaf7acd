#include "apps/cli/train/data_flags.hpp"

#include <fmt/core.h>

namespace lockstep::cli {

void DataFlags::declare(Flags& flags) {
  flags.files("source", sources, "Raw text, one sentence a line; a file for each corpus");
  flags.files("target", targets, "Their translations, line by line");
  flags.files("tsv", tables, "Corpora with a source, a tab and its target on each line");
  flags.numbers(
      "weights", weights,
      {[](double weight) { return weight > 0 && weight <= 10'000; }, "above 0 and up to 10000"},
      "How often an epoch takes each corpus, those of --tsv last; 1 if not given");
  flags.text("valid-source", valid_source, "FILE", "Text to validate on");
  flags.text("valid-target", valid_target, "FILE", "Its translation");
  flags.text("valid-tsv", valid_table, "FILE", "Or both, with a tab between");
  flags.displaces("source", {"tsv", "weights"});
  flags.displaces("tsv", {"source", "target", "weights"});
  flags.displaces("valid-source", {"valid-tsv"});
  flags.displaces("valid-tsv", {"valid-source", "valid-target"});
}

void DataFlags::check(const Flags& flags) const {
  if (sources.empty() && tables.empty()) throw flags.misuse("--source is required, or --tsv");
  if (sources.size() != targets.size()) {
    throw UsageError(fmt::format("each --source needs one --target, but they name {} and {} files",
                                 sources.size(), targets.size()));
  }
  if (!weights.empty() && weights.size() != corpora().size()) {
    throw UsageError(fmt::format("--weights needs one number for each of the {} corpora, not {}",
                                 corpora().size(), weights.size()));
  }
  if (valid_source.empty() != valid_target.empty()) {
    throw UsageError("--valid-source and --valid-target must be given together");
  }
  if (!valid_source.empty() && !valid_table.empty()) {
    throw UsageError("--valid-tsv and --valid-source exclude each other");
  }
}

std::vector<DataFlags::Paths> DataFlags::corpora() const {
  std::vector<Paths> all;
  all.reserve(sources.size() + tables.size());
  for (std::size_t i = 0; i < sources.size(); ++i) all.push_back({sources[i], targets[i]});
  for (const std::string& table : tables) all.push_back({table});
  return all;
}

DataFlags::Paths DataFlags::validation() const {
  if (!valid_table.empty()) return {valid_table};
  return valid_source.empty() ? Paths() : Paths{valid_source, valid_target};
}

}  // namespace lockstep::cli

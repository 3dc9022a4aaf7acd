#include "apps/cli/flags/suggestion.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <vector>

namespace lockstep::cli {
namespace {

struct OtherName {
  std::string_view theirs;
  std::string_view ours;
  std::string_view caveat{};  ///< If the same value would mean something else.
};

/// What other trainers call our flags, where that is not nearly the same.
constexpr std::array<OtherName, 24> other_names{{
    {"learning-rate", "lr"},
    {"learn-rate", "lr"},
    {"lr-warmup", "warmup-updates"},
    {"update-freq", "batches-per-update", ", which counts those of all GPUs"},
    {"optimizer-delay", "batches-per-update", ", which counts those of all GPUs"},
    {"mini-batch-words", "max-tokens"},
    {"batch-size", "max-tokens", ", which counts tokens"},
    {"save-dir", "out"},
    {"train-sets", "source"},
    {"valid-sets", "valid-source"},
    {"after-epochs", "max-epochs"},
    {"after-batches", "max-updates"},
    {"early-stopping", "patience"},
    {"best-checkpoint-metric", "best-metric"},
    {"valid-metrics", "best-metric"},
    {"finetune-from-model", "init-from"},
    {"pretrained-model", "init-from"},
    {"exponential-smoothing", "ema-decay", ", which takes 1 minus that"},
    {"transformer-dropout", "dropout"},
    {"valid-freq", "valid-interval-updates"},
    {"save-freq", "save-interval-updates"},
    {"lenpen", "length-penalty"},
    {"normalize", "length-penalty"},
    {"fp16", "precision"},
}};

/// The fewest letters to add, drop, change or swap with their neighbour.
std::size_t edits_between(std::string_view a, std::string_view b) {
  std::vector table(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& edits = table[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      edits = std::min({table[i - 1][j] + 1, table[i][j - 1] + 1,
                        table[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        edits = std::min(edits, table[i - 2][j - 2] + 1);
      }
    }
  }
  return table.back().back();
}

/// Lower is likelier. One name that begins the other counts as a poor match.
std::size_t distance_between(std::string_view typed, std::string_view name) {
  const std::size_t edits = edits_between(typed, name);
  if (3 * edits <= std::max(typed.size(), name.size())) return edits;
  const bool begins = typed.starts_with(name) || name.starts_with(typed);
  return begins && std::min(typed.size(), name.size()) >= 3 ? 100 + edits : SIZE_MAX;
}

}  // namespace

std::string in_lower_case(std::string word) {
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  return word;
}

std::string suggestion(std::string_view typed, std::span<const std::string> known,
                       std::string_view prefix) {
  constexpr std::size_t longer_than_any_name = 100;
  if (typed.size() > longer_than_any_name) return "";
  OtherName best;
  std::size_t least = SIZE_MAX;
  const auto consider = [&](const OtherName& name) {
    const std::size_t distance = distance_between(typed, name.theirs);
    if (distance >= least || std::ranges::count(known, name.ours) == 0) return;
    best = name;
    least = distance;
  };
  for (const std::string& name : known) consider({name, name});
  std::ranges::for_each(other_names, consider);
  if (best.ours.empty()) return "";
  return fmt::format("; did you mean '{}{}'{}?", prefix, best.ours, best.caveat);
}

}  // namespace lockstep::cli

#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "apps/nmt/search.hpp"
#include "apps/nmt/vocabulary/vocabulary.hpp"
#include "lockstep/model.hpp"

namespace lockstep::nmt {

/// Enough to sort by length, and to keep many replicas busy.
inline constexpr std::size_t lines_at_a_time = 4096;
/// Fewer are taken if they reach this.
inline constexpr std::size_t bytes_of_lines_at_a_time = 4 << 20;

struct Translation {
  std::string text;
  double log_probability = 0;
  double score = 0;  ///< See `SearchOptions::score`.
  bool cut_off = false;
};

/// Cuts lines into batches for the replicas, and puts their answers back in order. The batches
/// follow from the lines alone, so the results do not depend on the number of replicas.
struct Translator {
  /// For each line, its translations with the best first. A blank line has one, which is blank. A
  /// line that is too long for the model is translated in parts, and its n-th translation is made
  /// of the n-th of each. Samples follow from `seed` and the number of their line.
  [[nodiscard]] std::vector<std::vector<Translation>> translate(std::span<const std::string> lines,
                                                                std::size_t first_line = 1) const;

  /// Each target as a translation of its source. A pair with a side that is too long for the model
  /// scores minus infinity, and a warning names its line, where that of the first is `first_line`.
  [[nodiscard]] std::vector<Translation> score(std::span<const std::string> sources,
                                               std::span<const std::string> targets,
                                               std::size_t first_line) const;

  /// `Coordinator::map`. It is given at least one batch.
  std::function<std::vector<Bytes>(const std::string& call, const std::vector<Batch>& batches)> map;
  Vocabulary vocabulary;
  SearchOptions search{};         ///< Its tag is taken from the vocabulary.
  std::size_t max_tokens = 1024;  ///< On either side of a batch. A longer sentence goes alone.
  std::uint64_t seed = 1;
  Tokens shortlist{};  ///< As in `SearchJob`.
};

}  // namespace lockstep::nmt

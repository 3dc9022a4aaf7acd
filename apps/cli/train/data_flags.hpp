#pragma once

#include <string>
#include <vector>

#include "apps/cli/flags/flags.hpp"

namespace lockstep::cli {

/// The text that `lockstep train` reads.
struct DataFlags {
  /// Of one corpus, as `ParallelText` takes them.
  using Paths = std::vector<std::string>;

  void declare(Flags& flags);
  /// Throws `UsageError` unless the flags add up to corpora.
  void check(const Flags& flags) const;

  [[nodiscard]] std::vector<Paths> corpora() const;
  [[nodiscard]] double weight(std::size_t corpus) const {
    return weights.empty() ? 1 : weights[corpus];
  }
  /// Empty if there is none.
  [[nodiscard]] Paths validation() const;

  std::vector<std::string> sources;
  std::vector<std::string> targets;
  std::vector<std::string> tables;
  std::vector<double> weights;
  std::string valid_source;
  std::string valid_target;
  std::string valid_table;
};

}  // namespace lockstep::cli

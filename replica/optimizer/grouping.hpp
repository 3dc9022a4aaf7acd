#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <vector>

#include "lockstep/optimizer.hpp"

/// Parameter groups as the replicas know them: by number, and not by name.
namespace lockstep::replica {

template <class T>
concept AnyAdam = std::same_as<T, Adam> || std::same_as<T, AdamW>;

struct ResolvedGroup {
  Optimizer optimizer;
  double clip_norm = 0;
  std::size_t clipped_with = 0;  ///< Groups with the same number share one norm.
  bool frozen = false;
};

struct Grouping {
  std::vector<ResolvedGroup> groups;
  std::vector<std::size_t> group_of;  ///< For each parameter.
  double average_decay = 0;
};

/// For each group; none if it is not stepped.
using LearningRates = std::vector<std::optional<double>>;

}  // namespace lockstep::replica

#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <optional>
#include <vector>

#include "lockstep/optimizer.hpp"

/// Parameter groups as the replicas know them: by number, and not by name.
namespace lockstep::replica {

template <class T>
concept AnyAdam = std::same_as<T, Adam> || std::same_as<T, AdamW>;

inline bool is_schedule_free(const Optimizer& optimizer) {
  return std::holds_alternative<ScheduleFreeAdamW>(optimizer);
}

inline bool is_adam(const Optimizer& optimizer) {
  return std::holds_alternative<Adam>(optimizer) || std::holds_alternative<AdamW>(optimizer) ||
         is_schedule_free(optimizer);
}

struct ResolvedGroup {
  Optimizer optimizer;
  double clip_norm = 0;
  std::size_t clipped_with = 0;  ///< Groups with the same number share one norm.
  bool frozen = false;
};

struct Grouping {
  /// Whether there are `Weights::averaged`. Without a decay, the groups that keep no average of
  /// their own have their current weights there.
  [[nodiscard]] bool has_average() const {
    return average_decay > 0 ||
           std::ranges::any_of(groups, is_schedule_free, &ResolvedGroup::optimizer);
  }

  std::vector<ResolvedGroup> groups;
  std::vector<std::size_t> group_of;  ///< For each parameter.
  double average_decay = 0;
};

/// For each group; none if it is not stepped.
using LearningRates = std::vector<std::optional<double>>;

}  // namespace lockstep::replica

#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/error.hpp"

namespace lockstep {

/// Throws `UsageError` unless `condition` holds.
template <class... Arguments>
void require(bool condition, fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  if (!condition) throw UsageError(fmt::format(message, std::forward<Arguments>(arguments)...));
}

/// It refuses infinity and NaN too.
template <class T>
void require_at_least(std::string_view name, T value, int least) {
  require(std::isfinite(value) && value >= static_cast<T>(least), "{} must be at least {}, not {}",
          name, least, value);
}

/// For a `kind` of extension, of which the model has those that are `known`.
inline void require_extension(std::string_view kind, const std::string& name,
                              const std::vector<std::string>& known) {
  require(std::ranges::count(known, name) > 0, "the model has no {} named '{}'; it has [{}]", kind,
          name, fmt::join(known, ", "));
}

}  // namespace lockstep

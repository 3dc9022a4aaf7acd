#pragma once

#include <fmt/format.h>

#include <cmath>
#include <string_view>
#include <utility>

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

}  // namespace lockstep

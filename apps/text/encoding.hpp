#pragma once

#include <optional>
#include <string>

#include "apps/text/input.hpp"

namespace lockstep::text {

/// The text in `bytes`, as UTF-8. A byte-order mark settles their encoding. Without one they are in
/// `encoding`, unless they are UTF-8 already, as the other side of a corpus often is.
///
/// It refuses an unknown `encoding`, bytes that are not valid in it, and UTF-16 that nothing
/// declares. UTF-8 is passed on unchecked.
Chunks decoded(Chunks bytes, const std::string& name, const std::optional<std::string>& encoding);

}  // namespace lockstep::text

#pragma once

#include <string_view>

namespace lockstep {

/// Of the library: "0.1.0", say.
std::string_view version();

/// A digest of the library's source files. The machines of a cluster must have the same.
std::string_view build_digest();

}  // namespace lockstep

#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lockstep::cli {

/// Of its ASCII letters, for a word that may be typed in either case.
std::string in_lower_case(std::string word);

/// "; did you mean '--beam'?" for the one of `known` that `typed` is most likely meant to be, after
/// `prefix`. It is empty if none is near.
std::string suggestion(std::string_view typed, std::span<const std::string> known,
                       std::string_view prefix = "");

}  // namespace lockstep::cli

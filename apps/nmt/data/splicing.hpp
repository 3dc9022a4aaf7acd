#pragma once

#include <functional>
#include <span>
#include <string>

#include "lockstep/random.hpp"

namespace lockstep::nmt {

/// Makes up to `per_line` new sentences from each of `lines`. Each follows its line up to some
/// word, and from that word on follows another line that has it. None is longer than the longest
/// line, or equal to a line or to an earlier one.
void splice(std::span<const std::string> lines, int per_line, RandomKey key,
            const std::function<void(std::string)>& visit);

}  // namespace lockstep::nmt

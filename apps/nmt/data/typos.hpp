#pragma once

#include <string>

#include "apps/nmt/chance.hpp"

namespace lockstep::nmt {

/// A line with one slip of a typist's: a character left out, doubled, or swapped with the next; a
/// neighbouring key hit in its place or beside it; or a space left out or added.
std::string with_typo(const std::string& line, Chance& chance);

}  // namespace lockstep::nmt

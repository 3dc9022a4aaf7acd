#pragma once

#include "lockstep/checkpoint.hpp"

namespace lockstep {

/// Format 1 recorded an experiment in sentences. This replaces them with the fields of format 2.
/// Text that is none of those sentences stays as it is.
void upgrade_format_1(std::map<std::string, Properties>& sections);

}  // namespace lockstep

#pragma once

#include <string>
#include <string_view>

/// The limits that `ulimit` and `prlimit` set, in words for the end of a message. The system's own
/// words, such as "Resource temporarily unavailable", do not point to them.
namespace lockstep::futures {

/// Those in force that can cause this `errno`, such as "; the limit on open files (ulimit -n) is
/// 8".
std::string limits_behind(int code);

/// Those in force that can end a process without a word.
std::string limits_that_kill();

/// Whether a message has such an ending. It may have come from another process.
bool names_a_limit(std::string_view message);

}  // namespace lockstep::futures

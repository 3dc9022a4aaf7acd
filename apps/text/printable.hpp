#pragma once

#include <string>
#include <string_view>

/// Showing bytes that a user chose, such as a path or a value from a file.
namespace lockstep::text {

/// One line of valid UTF-8. Control characters and stray bytes are spelled as "\x1b".
std::string printable(std::string_view text);

/// The same, without its middle if it is longer than a message should be.
std::string abridged(std::string_view text);

}  // namespace lockstep::text

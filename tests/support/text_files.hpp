#pragma once

#include <array>
#include <string>
#include <string_view>

#include "apps/text/input.hpp"

namespace lockstep::test {

inline constexpr std::array compressions{"gzip", "bzip2", "xz", "zstd"};

/// `plain` as one stream in one of those formats.
std::string packed(std::string_view plain, const std::string& format);

/// The bytes arrive `step` at a time, as they may from a pipe. They must outlive the result.
text::Chunks in_steps(std::string_view bytes, std::size_t step = text::chunk_bytes);

}  // namespace lockstep::test

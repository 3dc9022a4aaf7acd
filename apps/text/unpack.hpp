#pragma once

#include <cstddef>
#include <string>

#include "apps/text/input.hpp"

namespace lockstep::text {

/// Compressed text is refused once it is over both of these: a size, and a multiple of its own
/// size.
/// For bzip2, which unpacks far more slowly, the size is half of this.
inline constexpr std::size_t freely_unpacked_bytes = 64 << 20;
inline constexpr std::size_t max_expansion = 500;

/// What a line or a field counts for at least, since each costs time and memory however short.
inline constexpr std::size_t least_bytes_of_a_line = 16;

/// The contents of `bytes` if they are gzip, bzip2, xz or zstd, in any number of streams, and else
/// `bytes` themselves. Refuses damaged data, an archive of files, and what is packed twice.
Chunks unpacked(Chunks bytes, const std::string& name);

}  // namespace lockstep::text

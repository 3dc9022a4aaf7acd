#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::text {

/// A longer line is refused.
inline constexpr std::size_t max_line_bytes = 1 << 20;

inline constexpr std::size_t chunk_bytes = 1 << 16;

/// Each call gives some more bytes, and none at the end. It waits only while there are none, so
/// that it serves a terminal too.
using Chunks = std::function<std::string()>;

/// A file's bytes. "-" is the standard input. `name` is for errors, which are all `UsageError`s.
Chunks read_chunks(const std::string& path, const std::string& name);

/// The text in `bytes`, `unpacked` and then `decoded`. `encoding` is the value of --encoding, which
/// may be empty, or none for a file that the flag does not apply to.
Chunks to_plain_text(Chunks bytes, const std::string& name,
                     const std::optional<std::string>& encoding = std::nullopt);

/// Throws a `UsageError` that says why the file cannot be read.
[[noreturn]] void refuse_file(const std::string& name, std::string_view problem);

}  // namespace lockstep::text

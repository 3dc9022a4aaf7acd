#pragma once

#include <filesystem>
#include <string_view>

#include "lockstep/bytes.hpp"

/// Whether Lockstep wrote a file, told by what it holds. Only then may it be replaced.
namespace lockstep::cli {

inline constexpr std::string_view config_heading =
    "# Each start of the run writes this anew. For 'lockstep train --config FILE'.\n";

// An absent or empty file passes for these too, since it has nothing to lose.
bool is_own_config(const std::filesystem::path& path);
bool is_own_metrics(const std::filesystem::path& path);
bool is_own_trace(const std::filesystem::path& path);
bool is_own_report(const std::filesystem::path& path);

/// Nothing in a SentencePiece model tells who learned it, so ours has its hash in a file beside it.
bool is_own_vocabulary(const std::filesystem::path& path);
void write_own_vocabulary(const std::filesystem::path& path, ByteView model);

}  // namespace lockstep::cli

#pragma once

#include <filesystem>
#include <string_view>

/// Whether Lockstep wrote a file, told by what it holds. Only then may it be replaced.
namespace lockstep::cli {

inline constexpr std::string_view config_heading =
    "# Each start of the run writes this anew. For 'lockstep train --config FILE'.\n";

// An absent or empty file passes for these too, since it has nothing to lose.
bool is_own_config(const std::filesystem::path& path);
bool is_own_metrics(const std::filesystem::path& path);
bool is_own_trace(const std::filesystem::path& path);
bool is_own_report(const std::filesystem::path& path);

/// Whether it is a SentencePiece model that was learned from memory, as ours are. One from
/// `spm_train` has the names of its input and its output.
bool may_be_own_vocabulary(const std::filesystem::path& path);

}  // namespace lockstep::cli

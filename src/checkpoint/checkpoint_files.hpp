#pragma once

#include <filesystem>
#include <string>

/// The files of a checkpoint, and how they are told from a user's.
namespace lockstep {

inline constexpr const char* manifest_file = "manifest.json";
inline constexpr const char* model_file = "model.safetensors";
inline constexpr const char* optimizer_file = "optimizer.safetensors";
inline constexpr const char* noise_file = "noise.safetensors";

std::string replica_file(std::size_t rank);

/// Whether all that a directory holds is plain files with those names.
bool has_only_checkpoint_names(const std::filesystem::path& directory);

/// Whether nothing of a user's would go with it: it is a directory that is empty, or that has only
/// those names and a manifest that begins as ours do.
bool holds_only_a_checkpoint(const std::filesystem::path& directory);

}  // namespace lockstep

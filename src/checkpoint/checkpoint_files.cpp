#include "src/checkpoint/checkpoint_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "src/support/files.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

bool is_checkpoint_file(const fs::directory_entry& entry) {
  const std::string name = entry.path().filename();
  // With no dash, the search gives -1.
  const std::size_t rank = std::strtoul(name.c_str() + (name.find('-') + 1), nullptr, 10);
  return fs::is_regular_file(entry.symlink_status()) &&
         (name == manifest_file || name == model_file || name == optimizer_file ||
          name == noise_file || name == replica_file(rank));
}

}  // namespace

std::string replica_file(std::size_t rank) { return fmt::format("replica-{}.safetensors", rank); }

bool has_only_checkpoint_names(const fs::path& directory) {
  std::error_code error;
  const fs::directory_iterator entries(directory, error);
  return !error && std::all_of(begin(entries), end(entries), is_checkpoint_file);
}

bool holds_only_a_checkpoint(const fs::path& directory) {
  return has_only_checkpoint_names(directory) &&
         (fs::is_empty(directory) ||
          begins_with(directory / manifest_file, "{\n  \"checksum\": \"xxh3:"));
}

}  // namespace lockstep

#include "lockstep/checkpoint.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <memory>

#include "src/checkpoint/checkpoint_files.hpp"
#include "src/checkpoint/format_1.hpp"
#include "src/checkpoint/safetensors.hpp"
#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int format_version = 2;
constexpr std::uintmax_t max_manifest_bytes = 16 << 20;

std::string checksum(const std::vector<ByteView>& pieces) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  for (const ByteView piece : pieces) XXH3_64bits_update(state.get(), piece.data(), piece.size());
  return fmt::format("xxh3:{:016x}", XXH3_64bits_digest(state.get()));
}

[[noreturn]] void throw_damaged(const fs::path& path, std::string_view problem) {
  throw DamagedCheckpoint(fmt::format("{} is damaged: {:.200}", path.string(), problem));
}

/// Being unable to read a file, for lack of permission say, is no reason to call it damaged.
Bytes read_part(const fs::path& path, std::uintmax_t max_bytes = UINTMAX_MAX) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error == std::errc::no_such_file_or_directory && fs::exists(path.parent_path()))
    throw_damaged(path, "it is missing");
  if (!error && size > max_bytes)
    throw_damaged(path, fmt::format("it is over {} bytes", max_bytes));
  // A pipe might never answer.
  if (error == std::errc::not_supported) throw_damaged(path, "it is no plain file");
  return read_file(path);
}

json read_manifest(const fs::path& path) {
  json manifest = parse_json(text_of(read_part(path, max_manifest_bytes)));
  if (const auto version = manifest.at("format_version").get<int>(); version > format_version) {
    throw UsageError(fmt::format("{} has format {}, and this Lockstep reads up to format {}",
                                 path.string(), version, format_version));
  }
  const json expected = std::move(manifest.at("checksum"));
  manifest.erase("checksum");
  if (expected != checksum({bytes_of(manifest.dump())}))
    throw_damaged(path, "its checksum is wrong");
  return manifest;
}

TensorMap read_tensors(const fs::path& directory, const json& manifest, const std::string& name) {
  if (fs::is_regular_file(directory / name) &&
      header_size(read_head(directory / name, sizeof(std::uint64_t))) > max_header_bytes) {
    throw_damaged(directory / name, fmt::format("its header is over {} bytes", max_header_bytes));
  }
  const Bytes file = read_part(directory / name);
  if (manifest.at("files").at(name) != checksum({ByteView(file)})) {
    throw_damaged(directory / name, "its checksum is wrong");
  }
  return from_safetensors(file);
}

/// A run's other directories are easily taken for a checkpoint.
void refuse_other_directory(const fs::path& directory) {
  std::error_code absent;
  if (!fs::is_directory(directory, absent) || fs::exists(directory / manifest_file, absent)) return;
  const bool is_list = (directory / "").parent_path().filename() == "checkpoints";
  const fs::path list = (is_list ? directory : directory / "checkpoints") / "";
  if (fs::is_directory(list, absent)) {
    throw UsageError(fmt::format("{} is not a checkpoint; give one of the directories in {}",
                                 directory.string(), list.string()));
  }
  // A checkpoint that has lost its files looks the same, and a run must be able to pass over that.
  if (!fs::exists(directory / optimizer_file, absent) && !absent) {
    throw DamagedCheckpoint(fmt::format("{} is not a checkpoint: it has neither {} nor {}",
                                        directory.string(), manifest_file, optimizer_file));
  }
}

void require_text(const std::string& name, const Properties& section) {
  try {
    std::ignore = json{{name, section}}.dump();
  } catch (const json::type_error&) {
    throw UsageError(fmt::format("the section '{}' of a checkpoint must be UTF-8 text", name));
  }
}

}  // namespace

void write_checkpoint(const fs::path& directory, const Checkpoint& checkpoint) {
  std::error_code ignored;
  require(!fs::exists(directory, ignored) || holds_only_a_checkpoint(directory),
          "{} holds something other than a checkpoint, which would be lost; give a new or empty "
          "directory",
          directory.string());
  for (const auto& [name, section] : checkpoint.sections) require_text(name, section);
  std::map<std::string, SafetensorsFile> tensors;
  tensors.emplace(model_file, checkpoint.model);
  tensors.emplace(optimizer_file, checkpoint.optimizer);
  if (!checkpoint.noise.empty()) tensors.emplace(noise_file, checkpoint.noise);
  for (std::size_t rank = 0; rank < checkpoint.replicas.size(); ++rank) {
    tensors.emplace(replica_file(rank), checkpoint.replicas[rank]);
  }
  std::map<std::string, std::vector<ByteView>> files;
  for (const auto& [name, file] : tensors) files[name] = file.pieces();

  json manifest = {{"format_version", format_version},
                   {"seed", checkpoint.seed},
                   {"updates_attempted", checkpoint.updates.attempted},
                   {"updates_applied", checkpoint.updates.applied},
                   {"loss_scale", checkpoint.loss_scale.value},
                   {"updates_at_loss_scale", checkpoint.loss_scale.clean_updates},
                   {"sections", checkpoint.sections}};
  for (const auto& [name, pieces] : files) manifest["files"][name] = checksum(pieces);
  manifest["checksum"] = checksum({bytes_of(manifest.dump())});
  const std::string text = manifest.dump(2) + "\n";
  require(text.size() <= max_manifest_bytes && within_json_limits(text),
          "a checkpoint's sections must stay under {} bytes and about 330,000 fields",
          max_manifest_bytes);
  files[manifest_file].push_back(bytes_of(text));
  write_pieces(directory, files);
}

Checkpoint read_checkpoint(const fs::path& directory) {
  refuse_other_directory(directory);
  try {
    const json manifest = read_manifest(directory / manifest_file);
    Checkpoint checkpoint;
    checkpoint.model = read_tensors(directory, manifest, model_file);
    checkpoint.optimizer = read_tensors(directory, manifest, optimizer_file);
    if (manifest.at("files").contains(noise_file)) {
      checkpoint.noise = read_tensors(directory, manifest, noise_file);
    }
    for (std::size_t rank = 0; manifest.at("files").contains(replica_file(rank)); ++rank) {
      checkpoint.replicas.push_back(read_tensors(directory, manifest, replica_file(rank)));
    }
    manifest.at("seed").get_to(checkpoint.seed);
    manifest.at("updates_attempted").get_to(checkpoint.updates.attempted);
    manifest.at("updates_applied").get_to(checkpoint.updates.applied);
    manifest.at("loss_scale").get_to(checkpoint.loss_scale.value);
    manifest.at("updates_at_loss_scale").get_to(checkpoint.loss_scale.clean_updates);
    manifest.at("sections").get_to(checkpoint.sections);
    if (manifest.at("format_version") == 1) upgrade_format_1(checkpoint.sections);
    return checkpoint;
  } catch (const json::exception& error) {
    throw_damaged(directory / manifest_file, error.what());
  }
}

}  // namespace lockstep

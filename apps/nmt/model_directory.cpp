#include "apps/nmt/model_directory.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "apps/nmt/stored/json_files.hpp"
#include "apps/nmt/stored/tokenizer.hpp"
#include "apps/text/limits.hpp"
#include "lockstep/files.hpp"

namespace lockstep::nmt {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* weights_file = "model.safetensors";

using Files = std::map<std::string, ByteView>;

bool has_model_name(const fs::path& path) {
  const std::string name = path.filename();
  return name == weights_file || name == "config.json" || name == "generation_config.json" ||
         stored::is_tokenizer_file(path);
}

bool is_model_file(const fs::path& path) {
  return has_model_name(path) && fs::is_regular_file(path);
}

bool has_contents(const fs::path& path, ByteView contents) {
  return fs::is_regular_file(path) && fs::file_size(path) == contents.size() &&
         std::ranges::equal(read_file(path), contents);
}

void update_directory(const fs::path& directory, const Files& files) {
  if (!fs::is_directory(fs::symlink_status(directory))) return write_directory(directory, files);
  if (holds_other_model(directory)) {
    throw UsageError(directory.string() +
                     " holds a model that Lockstep did not write; move it away");
  }
  if (std::all_of(fs::directory_iterator(directory), {}, is_model_file))
    return write_directory(directory, files);

  // Beside a user's files, ours go one by one. A crash must not leave weights among the files of
  // another model, so they go first if any of those changes, and come last.
  for (const auto& [name, contents] : files) {
    if (name == weights_file || has_contents(directory / name, contents)) continue;
    fs::remove(directory / weights_file);
    write_file(directory / name, contents);
  }
  if (files.contains(weights_file)) write_file(directory / weights_file, files.at(weights_file));
}

void write_files(const fs::path& directory, const Blueprint& blueprint, Files files,
                 void (*write)(const fs::path&, const Files&)) {
  const auto& [config, vocabulary] = blueprint;
  auto texts = stored::tokenizer_files(vocabulary, config);
  texts["config.json"] = stored::Config{config, vocabulary.eos()}.to_json();
  texts["generation_config.json"] = stored::generation_config(config, vocabulary);
  for (const auto& [name, text] : texts) files[name] = bytes_of(text);
  write(directory, files);
}

Bytes weights_file_of(const Blueprint& blueprint, TensorMap weights) {
  return to_safetensors(stored::export_weights(blueprint.config, std::move(weights)));
}

constexpr text::JsonLimits header_limits{.mebibytes = 4, .values = 100'000};

bool is_own_model_config(const fs::path& path) try {
  if (!fs::is_regular_file(path)) return false;
  const json ours = json::parse(stored::Config::parse(stored::config_limits.read(path)).to_json());
  json merged = ours;
  merged.update(stored::read_object(path));
  return merged == ours;
} catch (const UsageError&) {
  return false;
}

Blueprint blueprint_in(const fs::path& directory) {
  const auto config = stored::Config::parse(stored::config_limits.read(directory / "config.json"));
  return {config.model, stored::read_tokenizer(directory, config)};
}

/// The header comes first, so that a bad one is refused before gigabytes are read.
TensorMap read_weights(const fs::path& path) {
  text::require_regular_file(path);
  std::ifstream file(path, std::ios::binary);
  std::uint64_t length = 0;
  file.read(reinterpret_cast<char*>(&length), sizeof length);
  if (length > fs::file_size(path)) {
    throw UsageError(fmt::format("its {} is not a valid safetensors file: its header is cut short",
                                 weights_file));
  }
  std::string header(std::min(length, (header_limits.mebibytes << 20) + 1), ' ');
  file.read(header.data(), std::ssize(header));
  header_limits.check(header, "the header of " + path.string());
  return from_safetensors(read_file(path));
}

std::string shell_quoted(std::string_view word) {
  std::string quoted = "'";
  for (const char byte : word) quoted += byte == '\'' ? R"('\'')" : std::string(1, byte);
  return quoted + "'";
}

void refuse_other_weight_formats(const fs::path& directory) {
  if (fs::exists(directory / weights_file)) return;
  for (const char* other :
       {"pytorch_model.bin", "pytorch_model.bin.index.json", "model.safetensors.index.json"}) {
    if (!fs::exists(directory / other)) continue;
    throw UsageError(fmt::format(
        "it has {0} and no {1}; convert it with: python3 -c \"import sys, transformers; "
        "transformers.AutoModelForSeq2SeqLM.from_pretrained(sys.argv[1])"
        ".save_pretrained(sys.argv[1], max_shard_size='1000GB')\" {2}",
        other, weights_file, shell_quoted(directory.string())));
  }
}

std::string hint_for(const fs::path& directory) {
  if (fs::exists(directory / "model" / "config.json")) {
    return "; try " + (directory / "model").string();
  }
  if (fs::exists(directory / "manifest.json") || fs::exists(directory / "checkpoints")) {
    return "; 'lockstep average' makes a model of one or more checkpoints";
  }
  if (fs::exists(directory / "decoder.yml")) {
    return "; convert Marian's own format with convert_marian_to_pytorch.py from Transformers";
  }
  return "";
}

template <class Read>
auto with_error_context(const fs::path& directory, Read read) try {
  return read();
} catch (const UsageError& error) {
  throw UsageError(fmt::format("cannot use the model in {}: {}{}", directory.string(), error.what(),
                               hint_for(directory)));
}

}  // namespace

bool holds_other_model(const fs::path& directory) {
  return fs::is_directory(directory) &&
         std::any_of(fs::directory_iterator(directory), {}, has_model_name) &&
         !is_own_model_config(directory / "config.json");
}

void require_replaceable(const fs::path& directory) {
  if (!fs::exists(directory)) return;
  if (!fs::is_directory(directory)) throw UsageError(directory.string() + " is not a directory");
  const bool ours = fs::exists(directory / weights_file) && !holds_other_model(directory);
  for (const fs::path& path : fs::directory_iterator(directory)) {
    if (ours && is_model_file(path)) continue;
    throw UsageError(fmt::format(
        "writing a model to {} would remove its '{}', which is no part of a model that Lockstep "
        "wrote; give another directory",
        directory.string(), path.filename().string()));
  }
}

void write_model(const fs::path& directory, const Blueprint& blueprint, TensorMap weights) {
  const Bytes file = weights_file_of(blueprint, std::move(weights));
  require_replaceable(directory);
  write_files(directory, blueprint, {{weights_file, file}}, write_directory);
}

void update_blueprint(const fs::path& directory, const Blueprint& blueprint) {
  write_files(directory, blueprint, {}, update_directory);
}

void update_model(const fs::path& directory, const Blueprint& blueprint, TensorMap weights) {
  const Bytes file = weights_file_of(blueprint, std::move(weights));
  write_files(directory, blueprint, {{weights_file, file}}, update_directory);
}

Blueprint read_blueprint(const fs::path& directory) {
  return with_error_context(directory, [&] { return blueprint_in(directory); });
}

TrainedModel read_model(const fs::path& directory) {
  return with_error_context(directory, [&] {
    TrainedModel model{blueprint_in(directory)};
    refuse_other_weight_formats(directory);
    TensorMap theirs = read_weights(directory / weights_file);
    model.weights = stored::import_weights(model.config, std::move(theirs));
    model.config.has_logit_bias = model.weights.contains(tensor::logit_bias);
    model.config.has_start = model.weights.contains(tensor::start);
    return model;
  });
}

TensorMap weights_of_members(std::vector<TensorMap> members) {
  if (members.size() == 1) return std::move(members.front());
  TensorMap all;
  for (std::size_t i = 0; i < members.size(); ++i) {
    for (auto& [name, tensor] : members[i]) all[member_name(i) + "." + name] = std::move(tensor);
  }
  return all;
}

}  // namespace lockstep::nmt

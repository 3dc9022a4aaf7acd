#include "apps/cli/train/own_files.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <fstream>
#include <string>

#include "lockstep/files.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

/// The first kilobyte of a plain file.
std::string head_of(const fs::path& path) {
  if (!fs::is_regular_file(path)) return "";
  std::string head(1024, '\0');
  std::ifstream file(path, std::ios::binary);
  head.resize(file.read(head.data(), std::ssize(head)).gcount());
  return head;
}

bool holds_nothing(const fs::path& path) {
  return !fs::exists(path) || (fs::is_regular_file(path) && fs::is_empty(path));
}

bool is_marked(const fs::path& path, std::string_view start) {
  return holds_nothing(path) || head_of(path).starts_with(start);
}

/// Empty unless it is a plain file, of a size that a vocabulary can have.
std::string contents_of(const fs::path& path) {
  constexpr std::uintmax_t most_bytes = 64 << 20;
  if (!fs::is_regular_file(path) || fs::file_size(path) > most_bytes) return "";
  return std::string(text_of(read_file(path)));
}

constexpr const char* vocabulary_mark = ".lockstep-vocabulary";

std::string mark_for(ByteView model) {
  return fmt::format("xxh3:{:016x}\n", XXH3_64bits(model.data(), model.size()));
}

}  // namespace

bool is_own_config(const fs::path& path) { return is_marked(path, config_heading); }

bool is_own_metrics(const fs::path& path) { return is_marked(path, R"({"event":"data",)"); }

bool is_own_trace(const fs::path& path) { return is_marked(path, "{\"traceEvents\": [\n"); }

bool is_own_report(const fs::path& path) {
  return holds_nothing(path) ||
         head_of(path).find("<title>Lockstep report</title>") != std::string::npos;
}

bool is_own_vocabulary(const fs::path& path) {
  if (!fs::is_regular_file(fs::symlink_status(path))) return false;
  const std::string model = contents_of(path);
  const fs::path run = path.parent_path();
  if (contents_of(run / vocabulary_mark) == mark_for(bytes_of(model))) return true;
  // The first release left no mark, but its run can tell that it learned these very pieces.
  const std::string config = contents_of(run / "config.yaml");
  return config.starts_with(config_heading) && config.find("\ninit-from: ~\n") != config.npos &&
         config.find("\nspm-model: ~\n") != config.npos && !model.empty() &&
         model == contents_of(run / "blueprint" / "source.spm");
}

void write_own_vocabulary(const fs::path& path, ByteView model) {
  // In this order, no crash leaves a vocabulary without its mark.
  fs::remove(path);
  write_file(path.parent_path() / vocabulary_mark, bytes_of(mark_for(model)));
  write_file(path, model);
}

}  // namespace lockstep::cli

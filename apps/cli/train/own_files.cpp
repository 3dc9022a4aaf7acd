#include "apps/cli/train/own_files.hpp"

#include <fstream>
#include <protozero/pbf_reader.hpp>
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

}  // namespace

bool is_own_config(const fs::path& path) { return is_marked(path, config_heading); }

bool is_own_metrics(const fs::path& path) { return is_marked(path, R"({"event":"data",)"); }

bool is_own_trace(const fs::path& path) { return is_marked(path, "{\"traceEvents\": [\n"); }

bool is_own_report(const fs::path& path) {
  return holds_nothing(path) ||
         head_of(path).find("<title>Lockstep report</title>") != std::string::npos;
}

bool may_be_own_vocabulary(const fs::path& path) try {
  // The numbers of the fields in sentencepiece_model.proto.
  constexpr int trainer_spec = 2;
  constexpr int input = 1;
  constexpr int model_prefix = 2;

  if (!fs::is_regular_file(fs::symlink_status(path))) return false;
  const Bytes file = read_file(path);
  protozero::pbf_reader model(reinterpret_cast<const char*>(file.data()), file.size());
  if (!model.next(trainer_spec, protozero::pbf_wire_type::length_delimited)) return false;
  for (protozero::pbf_reader spec = model.get_message(); spec.next(); spec.skip()) {
    if (spec.tag() == input || spec.tag() == model_prefix) return false;
  }
  return true;
} catch (const protozero::exception&) {
  return false;
}

}  // namespace lockstep::cli

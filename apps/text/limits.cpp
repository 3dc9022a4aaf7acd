#include "apps/text/limits.hpp"

#include <fmt/core.h>

#include "apps/text/lines.hpp"
#include "lockstep/error.hpp"
#include "lockstep/files.hpp"

namespace lockstep::text {
namespace {

constexpr int max_json_depth = 16;

void require_within(std::size_t mebibytes, std::size_t bytes, const std::string& name) {
  if (bytes > mebibytes << 20) {
    throw UsageError(fmt::format("{} is over the limit of {} MiB", name, mebibytes));
  }
}

}  // namespace

void JsonLimits::check(std::string_view json, const std::string& name) const {
  require_within(mebibytes, json.size(), name);
  bool in_string = false;
  int depth = 0;
  std::size_t count = 0;  // Each value follows a comma or an opening bracket.
  for (std::size_t i = 0; i < json.size(); ++i) {
    const char byte = json[i];
    if (byte == '"') in_string = !in_string;
    if (byte == '\\') ++i;
    if (in_string) continue;
    const bool opens = byte == '[' || byte == '{';
    if (byte == ']' || byte == '}') --depth;
    if (opens && ++depth > max_json_depth) {
      throw UsageError(
          fmt::format("{} is nested deeper than the limit of {} levels", name, max_json_depth));
    }
    if ((opens || byte == ',') && ++count > values) {
      throw UsageError(fmt::format("{} is over the limit of {} values", name, with_commas(values)));
    }
  }
}

std::string JsonLimits::read(const std::filesystem::path& path) const {
  require_regular_file(path, mebibytes);
  const Bytes file = read_file(path);
  check(text_of(file), path.string());
  return std::string(text_of(file));
}

void require_regular_file(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::is_regular_file(path, error)) return;
  throw UsageError(fmt::format("cannot read {}: {}", path.string(),
                               error ? error.message() : "it is not a regular file"));
}

void require_regular_file(const std::filesystem::path& path, std::size_t mebibytes) {
  require_regular_file(path);
  require_within(mebibytes, std::filesystem::file_size(path), path.string());
}

}  // namespace lockstep::text

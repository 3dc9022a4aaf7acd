#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

/// Limits on the files of a model or a run, which are checked before those are parsed.
namespace lockstep::text {

/// Deep nesting would overflow the stack of whatever walks the result, and a parsed value takes
/// many times the memory of its text.
struct JsonLimits {
  /// Throws a `UsageError` that begins with `name`, if `json` is over these or nested too deeply.
  void check(std::string_view json, const std::string& name) const;

  /// The same for the text of a file, which it returns.
  [[nodiscard]] std::string read(const std::filesystem::path& path) const;

  std::size_t mebibytes = 0;
  std::size_t values = 0;
};

/// Throws `UsageError` unless `path` leads to a regular file. A pipe could keep its reader waiting
/// for ever, and a device may have no end.
void require_regular_file(const std::filesystem::path& path);

/// The same, for a file of at most this size.
void require_regular_file(const std::filesystem::path& path, std::size_t mebibytes);

}  // namespace lockstep::text

#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>

namespace lockstep::cli {

/// The directory of `lockstep train --out`, which this process has to itself while the object
/// lives.
class RunDirectory {
 public:
  /// Creates it if need be. Throws `UsageError` if it cannot be a run's, or another run is using
  /// it.
  explicit RunDirectory(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_{nullptr, std::fclose};
};

}  // namespace lockstep::cli

#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>

#include "apps/cli/train/train_flags.hpp"

namespace lockstep::cli {

/// The directory of `lockstep train --out`, which this process has to itself while the object
/// lives.
class RunDirectory {
 public:
  /// Creates it if need be. Throws `UsageError` if it cannot be a run's, if another run is using
  /// it, or if this run would replace a file of the user's.
  explicit RunDirectory(const TrainFlags& options);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  void lock();

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_{nullptr, std::fclose};
};

}  // namespace lockstep::cli

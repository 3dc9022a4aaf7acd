#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "apps/cli/train/train_flags.hpp"

namespace lockstep::cli {

/// Whether a process trains into a run's directory, or must leave it as it is.
enum class Access : std::uint8_t { write, read };

/// The directory of `lockstep train --out`. A process that writes has it to itself while the object
/// lives.
class RunDirectory {
 public:
  /// To write, it creates the directory if need be. It then throws `UsageError` if that cannot be a
  /// run's, if another run is using it, or if this run would replace a file of the user's.
  RunDirectory(const TrainFlags& options, Access access);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  void lock();

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_{nullptr, std::fclose};
};

}  // namespace lockstep::cli

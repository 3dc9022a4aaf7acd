#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "futures/system/file_descriptor.hpp"

namespace lockstep {

/// A new directory, which goes with all that is in it.
class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    std::string name = std::filesystem::temp_directory_path() / "lockstep-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) futures::throw_system_error("create " + name);
    path_ = name;
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] std::filesystem::path operator/(const std::string& name) const {
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace lockstep

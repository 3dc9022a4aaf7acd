#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "apps/text/lines.hpp"

namespace lockstep::text {

/// Where the copy of a pipe goes.
enum class Keep : std::uint8_t { on_disk, in_memory };

/// Text that can be read more than once. A pipe cannot, so it is copied to a file without a name,
/// as far as it has been read.
class TextFile {
 public:
  TextFile(const std::string& path, std::string encoding, Keep keep);

  /// From the first line.
  [[nodiscard]] LineReader open() const;

  [[nodiscard]] std::string name() const { return name_of(path_); }

 private:
  class PipeCopy;

  std::string path_;
  std::string encoding_;
  std::shared_ptr<PipeCopy> copy_;
};

/// Files that are to be read side by side.
std::vector<TextFile> text_files(const std::vector<std::string>& paths, const std::string& encoding,
                                 Keep keep);

}  // namespace lockstep::text

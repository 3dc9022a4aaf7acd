#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "apps/text/lines.hpp"
#include "apps/text/table.hpp"
#include "apps/text/text_file.hpp"

namespace lockstep::text {

/// Sentences with their translations, one pair a line. The files are read again for each use, so
/// their size costs no memory.
class ParallelText {
 public:
  using Visit = std::function<void(std::string source, std::string target)>;

  /// Takes one file for each side, or one `table` of both. Reads them through, and throws
  /// `UsageError` for anything that is wrong with them. A `visit` saves a second reading.
  explicit ParallelText(const std::vector<std::string>& paths, const std::string& encoding = "",
                        TableFormat table = {}, const Visit& visit = {});

  /// Throws `Error` in the end if the files have changed meanwhile.
  void for_each_pair(const Visit& visit) const;

  /// At most `most` evenly spaced pairs.
  [[nodiscard]] std::array<Document, 2> sample(std::size_t most) const;

  /// "train.en and train.de".
  [[nodiscard]] std::string names() const;
  [[nodiscard]] std::size_t size() const { return summary_.pairs; }

  /// Of the lines as they are read, and so the same however the files were saved.
  [[nodiscard]] std::uint64_t hash() const { return summary_.hash; }

  /// Where a pair begins. Both count from 1.
  [[nodiscard]] std::size_t line_of(std::size_t pair) const;

  /// What the user should know of how the files were read.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return summary_.warnings; }

 private:
  struct Summary {
    std::size_t pairs = 0;
    std::uint64_t hash = 0;
    std::vector<std::string> warnings;
  };

  Summary read(const Visit& visit) const;

  std::vector<TextFile> files_;
  TableFormat table_;
  Summary summary_;
};

/// The lines of files that belong side by side. Throws `UsageError` as `require_parallel` does.
std::vector<Document> read_parallel(const std::vector<std::string>& paths,
                                    const std::string& encoding);

}  // namespace lockstep::text

#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "apps/text/lines.hpp"

namespace lockstep::nmt {

/// Sentences with their translations, one pair a line. The files are read again for each use, so
/// their size costs no memory.
class ParallelText {
 public:
  using Visit = std::function<void(std::string source, std::string target)>;

  /// Takes one file for each side, or one with a tab between the two. Reads them through, and
  /// throws `UsageError` for anything that is wrong with them.
  explicit ParallelText(const std::vector<std::string>& paths);

  /// Throws `Error` in the end if the files have changed meanwhile.
  void for_each_pair(const Visit& visit) const;

  /// At most `most` evenly spaced pairs.
  [[nodiscard]] std::array<text::Document, 2> sample(std::size_t most) const;

  /// "train.en and train.de".
  [[nodiscard]] std::string names() const;
  [[nodiscard]] std::size_t size() const { return summary_.pairs; }

  /// Of the lines as they are read, and so the same however the files were saved.
  [[nodiscard]] std::uint64_t hash() const { return summary_.hash; }

 private:
  /// A pipe can be read only once, so it is copied to a file without a name.
  struct File {
    explicit File(const std::string& given);
    [[nodiscard]] text::LineReader open() const;

    std::string name;
    std::string path;
    std::shared_ptr<std::FILE> copy;
  };

  struct Summary {
    std::size_t pairs = 0;
    std::uint64_t hash = 0;
  };

  Summary read(const Visit& visit) const;
  void read_two_files(const Visit& visit) const;
  void read_columns(const Visit& visit) const;

  std::vector<File> files_;
  Summary summary_;
};

}  // namespace lockstep::nmt

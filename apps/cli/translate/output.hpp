#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace lockstep::cli {

/// Takes the answers to a text, some lines at a time.
class Output {
 public:
  using Lines = std::span<const std::string>;

  virtual ~Output() = default;

  /// Calls `answer` and writes what that returns, unless it has the answer to these lines already.
  /// The answer may also depend on `beside`.
  virtual void write(Lines lines, Lines beside, const std::function<std::string()>& answer) = 0;

  /// After the last line.
  virtual void finish() {}
};

std::unique_ptr<Output> standard_output();

/// All that the answers depend on, but for the text.
struct Job {
  std::string fingerprint;
  std::string flags{};  ///< One line, which a refusal shows.
};

/// A file that gets its name only when it is whole. Until then, a process with the same `job` and
/// the same lines goes on where the last one stopped. It shows its progress towards `total_lines`,
/// which is 0 if that is unknown.
///
/// Throws `UsageError` if the file has contents already, if another process is writing it, or if
/// the unfinished one is of another job or text.
std::unique_ptr<Output> resumable_output(const std::filesystem::path& path, const Job& job,
                                         std::size_t total_lines);

}  // namespace lockstep::cli

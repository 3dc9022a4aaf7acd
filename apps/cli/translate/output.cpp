#include "apps/cli/translate/output.hpp"

#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <system_error>

#include "apps/text/lines.hpp"
#include "lockstep/error.hpp"
#include "lockstep/files.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

bool put(const std::string& text, std::FILE* file) {
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
}

class StandardOutput final : public Output {
 public:
  void write(Lines /*lines*/, Lines /*beside*/,
             const std::function<std::string()>& answer) override {
    if (!put(answer(), stdout)) throw Error("cannot write to the standard output");
  }
};

/// How far a job has come.
struct Bookmark {
  friend bool operator==(const Bookmark&, const Bookmark&) = default;

  void note(Output::Lines read) {
    for (const std::string& line : read)
      hash = XXH3_64bits_withSeed(line.data(), line.size(), hash);
  }

  std::uint64_t job = 0;
  std::uint64_t lines = 0;
  std::uint64_t hash = 0;   ///< Of the input so far.
  std::uint64_t bytes = 0;  ///< Of the output so far.
};

class ResumableOutput final : public Output {
 public:
  ResumableOutput(const fs::path& path, const Job& job, std::size_t total_lines)
      : path_(path),
        unfinished_(path.string() + ".lockstep.unfinished"),
        bookmark_(path.string() + ".lockstep.progress"),
        total_lines_(total_lines),
        flags_(job.flags) {
    now_.job = XXH3_64bits_withSeed(flags_.data(), flags_.size(),
                                    XXH3_64bits(job.fingerprint.data(), job.fingerprint.size()));
    require_room();
    file_.reset(std::fopen(unfinished_.c_str(), "ae"));
    if (!file_) throw UsageError(failure());
    if (::flock(::fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      throw UsageError("another process is writing " + path.string());

    std::ifstream kept(bookmark_);
    const bool whole =
        static_cast<bool>(kept >> done_.job >> done_.lines >> done_.hash >> done_.bytes);
    if (!whole || fs::file_size(unfinished_) < done_.bytes) done_ = now_;
    if (done_.job != now_.job) {
      std::string flags;
      std::getline(kept >> std::ws, flags);
      refuse(flags == flags_ ? "another model or shortlist" : "other flags, '" + flags + "'");
    }
    fs::resize_file(unfinished_, done_.bytes);
    now_.bytes = done_.bytes;
    if (done_.lines > 0)
      fmt::print(stderr, "resuming after line {}\n", text::with_commas(done_.lines));
    else
      fmt::print(stderr, "if this is stopped, the same command resumes\n");
  }
  ResumableOutput(const ResumableOutput&) = delete;
  ResumableOutput& operator=(const ResumableOutput&) = delete;

  ~ResumableOutput() override {
    std::error_code ignored;
    if (now_.bytes == 0) fs::remove(unfinished_, ignored);
  }

  void write(Lines lines, Lines beside, const std::function<std::string()>& answer) override {
    const bool answered = now_.lines < done_.lines;
    now_.lines += lines.size();
    now_.note(lines);
    now_.note(beside);
    if (answered) {
      if (now_.lines >= done_.lines && now_ != done_) refuse("another text");
      return;
    }
    const std::string text = answer();
    // The bookmark must never be ahead of what is on disk.
    if (!put(text, file_.get()) || ::fsync(::fileno(file_.get())) != 0) throw Error(failure());
    now_.bytes += text.size();
    write_file(bookmark_, bytes_of(fmt::format("{} {} {} {}\n{}\n", now_.job, now_.lines, now_.hash,
                                               now_.bytes, flags_)));
    show_progress();
  }

  void finish() override {
    if (now_.lines < done_.lines) refuse("a longer text");
    require_room();
    fs::rename(unfinished_, path_);
    fs::remove(bookmark_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void require_room() const {
    const fs::file_status status = fs::symlink_status(path_);
    if (fs::is_other(fs::status(path_)))
      throw UsageError(fmt::format(
          "--output {} is no regular file; redirect the standard output to it", path_.string()));
    if (!fs::exists(status) || (fs::is_regular_file(status) && fs::is_empty(path_))) return;
    throw UsageError(
        fmt::format("{} exists already; remove it, or give another --output", path_.string()));
  }

  [[noreturn]] void refuse(const std::string& other) const {
    throw UsageError(
        fmt::format("{} was begun with {}; go back to that, or remove it to start again",
                    unfinished_.string(), other));
  }

  [[nodiscard]] std::string failure() const {
    const std::string reason = std::generic_category().message(errno);
    return fmt::format("cannot write {}: {}", path_.string(), reason);
  }

  void show_progress() {
    const Clock::time_point now = Clock::now();
    if (now < next_line_ && now_.lines != total_lines_) return;
    next_line_ = now + std::chrono::seconds(5);
    const double rate = static_cast<double>(now_.lines - done_.lines) /
                        std::chrono::duration<double>(now - start_).count();
    std::string line = "line " + text::with_commas(now_.lines);
    if (total_lines_ > 0) line += " of " + text::with_commas(total_lines_);
    line += fmt::format(" | {:.1f} lines/s", rate);
    if (total_lines_ > now_.lines)
      line +=
          " | " + text::as_clock(static_cast<double>(total_lines_ - now_.lines) / rate) + " left";
    fmt::print(stderr, "{}\n", line);
  }

  fs::path path_;
  fs::path unfinished_;
  fs::path bookmark_;
  std::size_t total_lines_;
  std::string flags_;
  Bookmark now_;
  Bookmark done_;  ///< By earlier processes.
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_line_ = start_;
};

}  // namespace

std::unique_ptr<Output> standard_output() { return std::make_unique<StandardOutput>(); }

std::unique_ptr<Output> resumable_output(const fs::path& path, const Job& job,
                                         std::size_t total_lines) {
  return std::make_unique<ResumableOutput>(path, job, total_lines);
}

}  // namespace lockstep::cli

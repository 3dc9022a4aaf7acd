#pragma once

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/progress.hpp"
#include "src/support/escape.hpp"

namespace lockstep {

/// The standard error: lines, and at a terminal one more below them that can be redrawn.
class Console {
 public:
  explicit Console(const ProgressOptions& options)
      : escape_(options.escape ? options.escape : escape_controls),
        write_(options.write ? options.write : write_to_stderr),
        live_(!options.write && can_redraw()) {}

  [[nodiscard]] bool is_live() const { return live_; }

  /// The most that a line or the status should take. A status that wrapped could not be erased.
  [[nodiscard]] std::size_t columns() const { return live_ ? terminal_columns() - 1 : 80; }

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    draw(escape_(fmt::format(format, std::forward<Arguments>(arguments)...)) + "\n");
  }

  /// ASCII, and only if `is_live`.
  void status(std::string text) {
    status_ = std::move(text);
    draw("");
  }

  /// Makes the status a line like the others.
  void keep_status() {
    if (!std::exchange(status_, {}).empty()) write_("\n");
  }

 private:
  static bool can_redraw() {
    const char* terminal = std::getenv("TERM");
    return ::isatty(STDERR_FILENO) == 1 && terminal != nullptr &&
           std::string_view(terminal) != "dumb";
  }

  static std::size_t terminal_columns() {
    winsize size{};
    return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  }

  /// A terminal or a log that is gone is no reason to end a run, so errors are ignored.
  static void write_to_stderr(const std::string& text) { std::fputs(text.c_str(), stderr); }

  void draw(const std::string& lines) const {
    write_(status_.empty() ? lines : "\r\x1b[K" + lines + status_.substr(0, columns()));
  }

  decltype(ProgressOptions::escape) escape_;
  decltype(ProgressOptions::write) write_;
  bool live_;
  std::string status_;
};

}  // namespace lockstep

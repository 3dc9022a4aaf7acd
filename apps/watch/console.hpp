#pragma once

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "apps/text/printable.hpp"

namespace lockstep::watch {

/// The standard error: lines, and at a terminal one more below them that can be redrawn.
class Console {
 public:
  [[nodiscard]] bool is_live() const { return live_; }

  /// The most that a line or the status should take. A status that wrapped could not be erased.
  [[nodiscard]] std::size_t columns() const { return live_ ? terminal_columns() - 1 : 80; }

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    draw(text::abridged(fmt::format(format, std::forward<Arguments>(arguments)...)) + "\n");
  }

  /// ASCII, and only if `is_live`.
  void status(std::string text) {
    status_ = std::move(text);
    draw("");
  }

  /// Makes the status a line like the others.
  void keep_status() {
    if (!std::exchange(status_, {}).empty()) std::fputs("\n", stderr);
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
  void draw(const std::string& lines) const {
    const std::string text =
        status_.empty() ? lines : "\r\x1b[K" + lines + status_.substr(0, columns());
    std::fputs(text.c_str(), stderr);
  }

  bool live_ = can_redraw();
  std::string status_;
};

}  // namespace lockstep::watch

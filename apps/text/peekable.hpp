#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "apps/text/input.hpp"

namespace lockstep::text {

/// Chunks that can be looked at before they are taken. It never waits for more than one line, since
/// whoever wrote that line may be waiting for an answer.
class Peekable {
 public:
  explicit Peekable(Chunks source) : source_(std::move(source)) {}

  /// It reads no further than it takes to tell.
  bool starts_with(std::string_view magic) {
    while (!ended_ && head_.size() < magic.size() && magic.starts_with(head_)) head_ += pull();
    return head_.starts_with(magic);
  }

  /// What has arrived. That is a whole line at least, or else more than `enough` bytes.
  std::string_view head(std::size_t enough = max_line_bytes) {
    for (std::size_t searched = 0; head_.find('\n', searched) == std::string::npos;) {
      if (ended_ || head_.size() > enough) break;
      searched = head_.size();
      head_ += pull();
    }
    return head_;
  }

  /// Takes the head, except for a last line that is still arriving.
  std::string whole_lines() {
    const std::size_t last = head().rfind('\n');
    std::string rest = last == std::string::npos ? "" : head_.substr(last + 1);
    head_.resize(head_.size() - rest.size());
    return std::exchange(head_, std::move(rest));
  }

  std::string operator()() { return head_.empty() ? pull() : std::exchange(head_, {}); }

 private:
  std::string pull() {
    std::string chunk = ended_ ? "" : source_();
    ended_ = chunk.empty();
    return chunk;
  }

  Chunks source_;
  std::string head_;
  bool ended_ = false;
};

}  // namespace lockstep::text

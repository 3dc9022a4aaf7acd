#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/profiler.hpp"
#include "replica/backend/communicator.hpp"

namespace lockstep::replica {

/// A replica's spans, until the coordinator takes them. Unless it is enabled, it does nothing.
class Timeline {
 public:
  Timeline(Communicator& communicator, bool enabled)
      : communicator_(communicator), enabled_(enabled) {}

  /// Begins a span.
  void start() {
    if (enabled_) begin_ns_ = Span::now();
  }

  /// Ends the span once the device has done its work, and begins the next.
  void mark(std::string_view phase) {
    if (!enabled_) return;
    communicator_.wait_for_compute();
    const std::int64_t now = Span::now();
    spans_.push_back(
        {communicator_.rank(), std::string(phase), std::exchange(begin_ns_, now), now});
  }

  std::vector<Span> take() { return std::exchange(spans_, {}); }

 private:
  Communicator& communicator_;
  bool enabled_;
  std::int64_t begin_ns_ = 0;
  std::vector<Span> spans_;
};

}  // namespace lockstep::replica

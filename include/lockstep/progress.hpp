#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "lockstep/callback.hpp"

namespace lockstep {

struct ProgressOptions {
  std::int64_t interval = 20;    ///< The updates between the lines of a log.
  std::string unit = "samples";  ///< What the sample size counts.
  /// What a validation's line shows after the loss. Unless it is set, that is all the metrics.
  std::function<std::string(const BatchResult& validation)> scores{};
  /// Makes a line safe to show. Unless it is set, ASCII control characters are escaped.
  std::function<std::string(std::string_view line)> escape{};
  /// Takes the text in place of the standard error, and never gets a bar.
  std::function<void(const std::string& text)> write{};
};

/// A callback that tells the user how a run is going, on the standard error. A log gets lines with
/// the means since the line before. A terminal gets a bar instead, which is redrawn in place. Both
/// leave out whole fields to fit, in a log into 80 columns. Throws `UsageError` for a bad interval.
std::unique_ptr<Callback> progress_display(ProgressOptions options = {});

}  // namespace lockstep

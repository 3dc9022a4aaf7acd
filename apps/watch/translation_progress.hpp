#pragma once

#include <fmt/core.h>

#include <cmath>

#include "apps/text/printable.hpp"
#include "lockstep/progress.hpp"

namespace lockstep::watch {

/// The progress display of a translation model's run.
inline std::unique_ptr<Callback> translation_progress(std::int64_t interval) {
  const auto scores = [](const BatchResult& validation) {
    const Metrics& metrics = validation.metrics;
    const double nll = metrics.at("nll") / static_cast<double>(validation.sample_size);
    std::string text = fmt::format("perplexity {:.2f}", std::exp(nll));
    if (metrics.contains("bleu")) {
      text += fmt::format(" | BLEU {:.2f} | chrF {:.2f}", metrics.at("bleu"), metrics.at("chrf"));
    }
    for (const auto& [name, loss] : metrics) {
      if (!name.ends_with(".loss")) continue;
      const std::string set = name.substr(0, name.rfind('.'));
      text += fmt::format(" | {}: loss {:.3f}", set, loss);
      if (metrics.contains(set + ".bleu"))
        text += fmt::format(", BLEU {:.2f}", metrics.at(set + ".bleu"));
    }
    return text;
  };
  return progress_display({interval, "tokens", scores, text::abridged});
}

}  // namespace lockstep::watch

#include "apps/cli/train/translation_metrics.hpp"

#include <algorithm>

#include "apps/nmt/translator.hpp"

namespace lockstep::cli {

void TranslationMetrics::on_start_up(Trainer& trainer, Coordinator& replicas) {
  trainer_ = &trainer;
  replicas_ = &replicas;
}

void TranslationMetrics::on_validation_metrics(std::int64_t update, Metrics& metrics) {
  if (*options_.valid_beam == 0) return;
  const auto& [sources, references] = inputs_.validation->text;
  const text::Lines translations = translate(sources.lines);
  const text::Scoring how = options_.valid_scoring.value();
  metrics["bleu"] = text::bleu(translations, {&references.lines, 1}, how);
  metrics["chrf"] = text::chrf(translations, {&references.lines, 1}, how);

  constexpr std::size_t samples = 3;
  for (std::size_t i = 0; i < std::min(samples, translations.size()); ++i) {
    trainer_->log("sample", {{"update", update},
                             {"source", sources.lines[i]},
                             {"reference", references.lines[i]},
                             {"translation", translations[i]}});
  }
}

/// In the batches that `lockstep translate` makes by default, and so to the same text.
text::Lines TranslationMetrics::translate(std::span<const std::string> lines) const {
  const auto map = [this](const std::string& call, const std::vector<Batch>& batches) {
    return replicas_->map(call, batches, {.weights = options_.model_weights()});
  };
  const nmt::Translator translator{map, inputs_.model.vocabulary, {.beam = *options_.valid_beam}};
  text::Lines best;
  while (!lines.empty()) {
    const std::span part = lines.first(std::min(lines.size(), nmt::lines_at_a_time));
    for (auto& list : translator.translate(part)) best.push_back(std::move(list.front().text));
    lines = lines.subspan(part.size());
  }
  return best;
}

}  // namespace lockstep::cli

#include "apps/cli/train/translation_metrics.hpp"

#include <algorithm>

#include "apps/nmt/translator.hpp"

namespace lockstep::cli {

void TranslationMetrics::on_start_up(Trainer& trainer, Coordinator& replicas) {
  trainer_ = &trainer;
  replicas_ = &replicas;
}

void TranslationMetrics::on_validation_metrics(std::int64_t update, Metrics& metrics) {
  for (const TrainInputs::Validation& set : inputs_.validation) {
    Metrics own;
    if (*options_.valid_beam > 0) {
      const auto& [sources, references] = set.text;
      const text::Lines translations = translate(sources.lines);
      const text::Scoring how = options_.valid_scoring.value();
      own["bleu"] = text::bleu(translations, {&references.lines, 1}, how);
      own["chrf"] = text::chrf(translations, {&references.lines, 1}, how);
      if (&set == &inputs_.validation.front()) log_samples(update, set, translations);
    }
    if (&set == &inputs_.validation.front()) metrics.insert(own.begin(), own.end());
    if (set.name.empty()) continue;
    own["loss"] = loss_on(set);
    for (const auto& [metric, value] : own) metrics[set.name + "." + metric] = value;
  }
}

double TranslationMetrics::loss_on(const TrainInputs::Validation& set) const {
  nmt::CorpusBatches source({&set.tokens, 1}, validation_batching(options_));
  std::vector<Batch> batches(source.batch_count(1));
  for (std::int64_t i = 0; i < std::ssize(batches); ++i) batches[i] = source.batch(1, i);
  return replicas_->evaluate(std::move(batches), options_.model_weights()).mean_loss();
}

void TranslationMetrics::log_samples(std::int64_t update, const TrainInputs::Validation& set,
                                     const text::Lines& translations) {
  const auto& [sources, references] = set.text;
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

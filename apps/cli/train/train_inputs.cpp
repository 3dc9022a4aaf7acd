#include "apps/cli/train/train_inputs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "apps/cli/train/data_summary.hpp"
#include "apps/cli/train/distillation.hpp"
#include "apps/cli/train/starting_model.hpp"
#include "apps/nmt/data/corpus_cache.hpp"
#include "apps/text/printable.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep::cli {
namespace {

text::ParallelText read_text(const TrainFlags& options, const Words& paths,
                             const text::ParallelText::Visit& visit = {}) {
  text::ParallelText text(paths, *options.encoding,
                          {*options.table_fields, *options.table_header, *options.table_quoted},
                          visit);
  for (const std::string& warning : text.warnings())
    fmt::print(stderr, "warning: {}\n", text::printable(warning));
  return text;
}

std::vector<text::ParallelText> read_corpora(const TrainFlags& options, TagCounts& tags) {
  const auto count_tag = [&tags](const std::string& source, const std::string& /*target*/) {
    if (const std::string tag(nmt::language_tag(source)); !tag.empty()) ++tags[tag];
  };
  std::vector<text::ParallelText> corpora;
  corpora.reserve(options.sources->size() + options.tables->size());
  for (std::size_t i = 0; i < options.sources->size(); ++i) {
    corpora.push_back(
        read_text(options, {options.sources->at(i), options.targets->at(i)}, count_tag));
  }
  for (const std::string& table : *options.tables)
    corpora.push_back(read_text(options, {table}, count_tag));
  return corpora;
}

/// The run's cache of tokens, which a process that only reads does not trust.
struct Tokenizing {
  [[nodiscard]] nmt::Corpus operator()(const text::ParallelText& text, std::string_view stem,
                                       std::size_t index, int limit) const {
    const nmt::Vocabulary& vocabulary = inputs.model.vocabulary;
    if (access == Access::read) return nmt::temporary_corpus(text, vocabulary, limit);
    const std::string name =
        fmt::format("{}{}.tokens", stem, index == 0 ? "" : fmt::format("-{}", index + 1));
    return nmt::cached_corpus(inputs.run.path() / "cache" / name, text, vocabulary, limit);
  }

  const TrainInputs& inputs;
  Access access;
};

/// Returns what it has removed from each corpus.
std::vector<nmt::Filtered> apply_filters(const TrainFlags& options, TrainInputs& inputs,
                                         const std::vector<text::ParallelText>& texts) {
  nmt::Filters filters{.max_length_ratio = *options.max_length_ratio,
                       .copies = *options.drop_copies,
                       .duplicates = *options.drop_duplicates};
  for (const TrainInputs::Validation& set : inputs.validation) {
    if (*options.drop_valid_overlap) filters.held_out.push_back(&set.tokens);
  }
  std::vector<nmt::Filtered> removed;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    removed.push_back(nmt::filter(inputs.corpora[i], filters, inputs.model.vocabulary));
    inputs.filtered_pairs += removed.back().total();
    refuse_if(inputs.corpora[i].size() == 0,
              fmt::format("the filters leave no pair of {}: {}", texts[i].names(),
                          in_words(removed.back(), options)));
  }
  return removed;
}

}  // namespace

TrainInputs TrainInputs::load(const TrainFlags& options, Access access,
                              const std::function<void()>& once_locked) {
  std::optional<RunDirectory> run;
  if (once_locked) {
    run.emplace(options, access);
    once_locked();
  }
  TagCounts tags;
  std::vector<text::ParallelText> texts = read_corpora(options, tags);
  std::vector<text::ParallelText> held_out;
  const std::vector<HeldOutFiles> sets = options.held_out();
  held_out.reserve(sets.size());
  for (const HeldOutFiles& set : sets) held_out.push_back(read_text(options, set.paths));
  const std::optional<Models> teacher = read_teacher(options);

  if (!run) run.emplace(options, access);
  TrainInputs inputs{.run = std::move(*run),
                     .model = starting_model(options, texts, tags, teacher)};
  if (teacher) {
    inputs.teacher = word_teacher(options, *teacher);
    inputs.teacher_hash = fingerprint(teacher->weights);
    for (text::ParallelText& text : texts) {
      if (options.distills("sequence")) text = distilled(text, *teacher, options, access);
    }
  }

  const Tokenizing tokens_of{inputs, access};
  const int max_length = std::min(*options.max_tokens, nmt::max_positions);
  for (std::size_t i = 0; i < texts.size(); ++i)
    inputs.corpora.push_back(tokens_of(texts[i], "train", i, max_length));
  for (std::size_t i = 0; i < sets.size(); ++i) {
    // A sentence over --max-tokens is still validated on, in a batch of its own.
    inputs.validation.push_back({sets[i].name,
                                 tokens_of(held_out[i], "valid", i, nmt::max_positions),
                                 held_out[i].sample(held_out[i].size())});
  }
  const std::vector<nmt::Filtered> removed = apply_filters(options, inputs, texts);
  if (access == Access::read) return inputs;

  const DataSummary summary(options, inputs.model.vocabulary);
  summary.training(texts, inputs.corpora, removed, max_length);
  summary.tags(tags, texts);
  for (std::size_t i = 0; i < sets.size(); ++i)
    summary.validation(sets[i].name, held_out[i], inputs.validation[i].tokens);
  return inputs;
}

Properties TrainInputs::fingerprints(const TrainFlags& options) const {
  Properties all{{"vocabulary.pieces", fmt::to_string(model.vocabulary.size())},
                 {"vocabulary.hash", model.vocabulary.fingerprint()}};
  const auto add = [&all](const std::string& name, const nmt::Corpus& corpus, double weight) {
    all[name + ".pairs"] = fmt::to_string(corpus.size());
    all[name + ".hash"] = corpus.fingerprint();
    if (weight != 1) all[name + ".weight"] = fmt::to_string(weight);
  };
  const std::vector<double>& weights = *options.weights;
  for (std::size_t i = 0; i < corpora.size(); ++i)
    add(fmt::format("corpora.{}", i + 1), corpora[i], weights.empty() ? 1 : weights.at(i));
  if (!validation.empty()) add("validation", validation.front().tokens, 1);
  if (!teacher_hash.empty()) all["teacher.hash"] = teacher_hash;
  if (!model.weights.empty()) all["initial_weights.hash"] = fingerprint(model.weights);
  return all;
}

nmt::CorpusBatches TrainInputs::batches(const TrainFlags& options) const {
  nmt::Batching batching{static_cast<std::size_t>(*options.max_tokens), *options.seed,
                         stages_of(options)};
  if (const nmt::Augmentation rates = augmentation_of(options); rates != nmt::Augmentation())
    batching.augmenter = std::make_shared<nmt::Augmenter>(model.vocabulary, rates);
  return {corpora, std::move(batching)};
}

TrainerOptions TrainInputs::plan(const TrainFlags& options, DataSource& data) const {
  TrainerOptions all = trainer_options(options, data, model.config.width);
  all.settings.merge(fingerprints(options));
  return all;
}

Coordinator TrainInputs::start_replicas(const CoordinatorOptions& pool) const {
  const nmt::Networks networks{{model.config}, teacher};
  Coordinator replicas({nmt::model_name, networks.to_json(), model.config.identity()}, pool);
  if (!model.weights.empty()) replicas.set_model_state(model.weights);
  return replicas;
}

}  // namespace lockstep::cli

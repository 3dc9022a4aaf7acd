#include "apps/cli/train/train_inputs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "apps/cli/train/data_summary.hpp"
#include "apps/cli/train/starting_model.hpp"
#include "apps/nmt/corpus_cache.hpp"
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

std::optional<text::ParallelText> read_held_out(const TrainFlags& options) {
  if (options.valid_table.given()) return read_text(options, {*options.valid_table});
  if (!options.valid_source.given()) return std::nullopt;
  return read_text(options, {*options.valid_source, *options.valid_target});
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
  const std::vector<text::ParallelText> corpora = read_corpora(options, tags);
  const std::optional<text::ParallelText> held_out = read_held_out(options);

  if (!run) run.emplace(options, access);
  TrainInputs inputs{std::move(*run), starting_model(options, corpora, tags)};
  const nmt::Vocabulary& vocabulary = inputs.model.vocabulary;
  const auto tokens_of = [&](const text::ParallelText& text, const std::string& name, int limit) {
    if (access == Access::read) return nmt::temporary_corpus(text, vocabulary, limit);
    return nmt::cached_corpus(inputs.run.path() / "cache" / name, text, vocabulary, limit);
  };
  std::optional<DataSummary> summary;
  if (access == Access::write) summary.emplace(options, vocabulary);

  const int max_length = std::min(*options.max_tokens, nmt::max_positions);
  for (std::size_t i = 0; i < corpora.size(); ++i) {
    const std::string name = i == 0 ? "train.tokens" : fmt::format("train-{}.tokens", i + 1);
    inputs.corpora.push_back({tokens_of(corpora[i], name, max_length),
                              options.weights->empty() ? 1 : options.weights->at(i)});
  }
  if (summary) {
    summary->training(corpora, inputs.corpora, max_length);
    summary->tags(tags, corpora);
  }
  if (held_out) {
    // A sentence over --max-tokens is still validated on, in a batch of its own.
    inputs.validation = {{tokens_of(*held_out, "valid.tokens", nmt::max_positions)},
                         held_out->sample(held_out->size())};
    if (summary) summary->validation(*held_out, inputs.validation->tokens.corpus);
  }
  return inputs;
}

Properties TrainInputs::fingerprints() const {
  Properties all{{"vocabulary.pieces", fmt::to_string(model.vocabulary.size())},
                 {"vocabulary.hash", model.vocabulary.fingerprint()}};
  const auto add = [&all](const std::string& name, const nmt::WeightedCorpus& text) {
    all[name + ".pairs"] = fmt::to_string(text.corpus.size());
    all[name + ".hash"] = text.corpus.fingerprint();
    if (text.weight != 1) all[name + ".weight"] = fmt::to_string(text.weight);
  };
  for (std::size_t i = 0; i < corpora.size(); ++i)
    add(fmt::format("corpora.{}", i + 1), corpora[i]);
  if (validation) add("validation", validation->tokens);
  if (!model.weights.empty()) all["initial_weights.hash"] = fingerprint(model.weights);
  return all;
}

nmt::CorpusBatches TrainInputs::batches(const TrainFlags& options) const {
  return {corpora, static_cast<std::size_t>(*options.max_tokens), *options.seed};
}

TrainerOptions TrainInputs::plan(const TrainFlags& options, DataSource& data) const {
  TrainerOptions all = trainer_options(options, data, model.config.width);
  all.settings.merge(fingerprints());
  return all;
}

Coordinator TrainInputs::start_replicas(const CoordinatorOptions& pool) const {
  Coordinator replicas({nmt::model_name, model.config.to_json(), model.config.identity()}, pool);
  if (!model.weights.empty()) replicas.set_model_state(model.weights);
  return replicas;
}

}  // namespace lockstep::cli

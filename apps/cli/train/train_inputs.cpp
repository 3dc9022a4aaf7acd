#include "apps/cli/train/train_inputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "apps/nmt/corpus_cache.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

/// More text than this hardly changes the pieces, but costs time and memory.
constexpr std::size_t pairs_for_vocabulary = 1'000'000;

/// From each corpus in proportion to its size.
nmt::Vocabulary learn_vocabulary(const std::vector<nmt::ParallelText>& corpora, int size) {
  std::size_t pairs = 0;
  for (const nmt::ParallelText& text : corpora) pairs += text.size();
  std::array<text::Document, 2> all;
  for (const nmt::ParallelText& text : corpora) {
    auto sides = text.sample(std::max<std::size_t>(pairs_for_vocabulary * text.size() / pairs, 1));
    for (const int side : {0, 1}) {
      all[side].name += (all[side].name.empty() ? "" : ", ") + sides[side].name;
      std::ranges::move(sides[side].lines, std::back_inserter(all[side].lines));
    }
  }
  return nmt::Vocabulary::train(all[0], all[1], size);
}

/// A run learns its vocabulary once, and keeps it for when it resumes.
nmt::Vocabulary vocabulary_for(const TrainFlags& options,
                               const std::vector<nmt::ParallelText>& corpora) {
  if (!options.spm_model->empty()) return nmt::Vocabulary::load(*options.spm_model);
  const fs::path kept = fs::path(*options.out) / "vocabulary.spm";
  const bool resumes = !Trainer::checkpoints_in(*options.out).empty();
  if (resumes && fs::exists(kept)) return nmt::Vocabulary::load(kept);
  nmt::Vocabulary vocabulary = learn_vocabulary(corpora, *options.vocab_size);
  // With a checkpoint there, it is not yet known whether this is the run's own vocabulary.
  if (!resumes) write_file(kept, bytes_of(vocabulary.serialized(nmt::Side::source)));
  return vocabulary;
}

nmt::TrainedModel new_model(const TrainFlags& options,
                            const std::vector<nmt::ParallelText>& corpora) {
  nmt::TrainedModel model{
      {nmt::ModelConfig::architecture(*options.arch), vocabulary_for(options, corpora)}};
  model.config.vocabulary = model.vocabulary.size();
  fmt::print(stderr, "{} model with {} pieces\n", *options.arch,
             text::with_commas(model.vocabulary.size()));
  return model;
}

nmt::TrainedModel given_model(const TrainFlags& options) {
  for (const char* name : {"model", "best"}) {
    std::error_code absent;
    if (fs::equivalent(*options.init_from, fs::path(*options.out) / name, absent)) {
      throw UsageError(fmt::format("this run would replace --init-from {}; give another --out",
                                   *options.init_from));
    }
  }
  nmt::TrainedModel model = nmt::read_model(*options.init_from);
  fmt::print(stderr, "fine-tuning {}, with {} pieces\n", *options.init_from,
             text::with_commas(model.vocabulary.size()));
  if (model.config.has_start) {
    fmt::print(stderr,
               "warning: its embedding of <pad> is not zero, so CTranslate2 will translate "
               "otherwise than Lockstep and Transformers do\n");
  }
  return model;
}

nmt::Corpus tokenize(const char* purpose, const fs::path& cache, const nmt::ParallelText& text,
                     const nmt::Vocabulary& vocabulary, int max_length) {
  nmt::Corpus corpus = nmt::cached_corpus(cache, text, vocabulary, max_length);
  const auto [empty, overlong, first_overlong_line] = corpus.skipped();
  fmt::print(stderr, "{} on {} pairs of {}\n", purpose, text::with_commas(corpus.size()),
             text.names());
  if (empty > 0) {
    fmt::print(stderr, "warning: skipped {} with an empty side\n", text::with_commas(empty));
  }
  if (overlong > 0) {
    fmt::print(stderr,
               "warning: skipped {} with a side over {} tokens, the first at line {} of {}\n",
               text::with_commas(overlong), text::with_commas(max_length),
               text::with_commas(first_overlong_line), text.names());
  }
  return corpus;
}

}  // namespace

TrainInputs TrainInputs::load(const TrainFlags& options) {
  std::vector<nmt::ParallelText> corpora;
  corpora.reserve(options.sources->size() + options.tables->size());
  for (std::size_t i = 0; i < options.sources->size(); ++i) {
    corpora.emplace_back(Words{options.sources->at(i), options.targets->at(i)});
  }
  for (const std::string& table : *options.tables) corpora.emplace_back(Words{table});
  std::optional<nmt::ParallelText> held_out;
  if (options.valid_table.given()) held_out.emplace(Words{*options.valid_table});
  if (options.valid_source.given())
    held_out.emplace(Words{*options.valid_source, *options.valid_target});

  TrainInputs inputs{RunDirectory(*options.out), options.init_from->empty()
                                                     ? new_model(options, corpora)
                                                     : given_model(options)};
  inputs.model.config = training_config(options, inputs.model.config);
  const fs::path cache = inputs.run.path() / "cache";
  const nmt::Vocabulary& vocabulary = inputs.model.vocabulary;
  for (std::size_t i = 0; i < corpora.size(); ++i) {
    const std::string name = i == 0 ? "train.tokens" : fmt::format("train-{}.tokens", i + 1);
    inputs.corpora.push_back({tokenize("training", cache / name, corpora[i], vocabulary,
                                       std::min(*options.max_tokens, nmt::max_positions)),
                              options.weights->empty() ? 1 : options.weights->at(i)});
  }
  if (held_out) {
    // A sentence over --max-tokens is still validated on, in a batch of its own.
    inputs.validation = {
        {tokenize("validating", cache / "valid.tokens", *held_out, vocabulary, nmt::max_positions)},
        held_out->sample(held_out->size())};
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

}  // namespace lockstep::cli

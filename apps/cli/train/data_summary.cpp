#include "apps/cli/train/data_summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "apps/cli/train/train_options.hpp"
#include "apps/nmt/vocabulary/learning.hpp"
#include "apps/text/printable.hpp"

namespace lockstep::cli {
namespace {

double share_of(std::size_t part, std::size_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

std::string percent(double share) {
  return share > 0 && share < 1e-4 ? "under 0.01%" : fmt::format("{:.3g}%", 100 * share);
}

/// Of one side's tokens, without the ends of its sentences.
struct TokenShares {
  double unknown = 0;
  double bytes = 0;
};

TokenShares shares_in(const nmt::Corpus& corpus,
                      std::span<const nmt::Token> nmt::Corpus::Pair::* side,
                      const nmt::Vocabulary& vocabulary) {
  std::vector<std::size_t> counts(vocabulary.size());
  for (std::size_t i = 0; i < corpus.size(); ++i) {
    const nmt::Corpus::Pair pair = corpus[i];
    for (const nmt::Token token : pair.*side) ++counts[token];
  }
  std::size_t all = 0;
  std::size_t bytes = 0;
  for (nmt::Token token = 0; token < vocabulary.size(); ++token) {
    if (token != vocabulary.eos()) all += counts[token];
    if (vocabulary.is_byte(token)) bytes += counts[token];
  }
  return {share_of(counts[vocabulary.unknown()], all), share_of(bytes, all)};
}

/// Of the source and the target.
std::array<TokenShares, 2> print_shares(const nmt::Corpus& corpus,
                                        const nmt::Vocabulary& vocabulary) {
  const TokenShares source = shares_in(corpus, &nmt::Corpus::Pair::source, vocabulary);
  const TokenShares target = shares_in(corpus, &nmt::Corpus::Pair::target, vocabulary);
  fmt::print(stderr, "  unknown tokens: {} of the source, {} of the target\n",
             percent(source.unknown), percent(target.unknown));
  if (source.bytes + target.bytes > 0) {
    fmt::print(stderr, "  byte tokens: {} of the source, {} of the target\n", percent(source.bytes),
               percent(target.bytes));
  }
  return {source, target};
}

void warn_of_skipped(const text::ParallelText& text, const nmt::Corpus& corpus, int max_length) {
  const auto [empty, overlong, first_overlong_line] = corpus.skipped();
  if (empty > 0) {
    fmt::print(stderr, "warning: skipped {} with an empty side\n", text::with_commas(empty));
  }
  if (overlong > 0) {
    fmt::print(stderr,
               "warning: skipped {} with a side over {} tokens, the first at line {} of {}\n",
               text::with_commas(overlong), text::with_commas(max_length),
               text::with_commas(text.line_of(first_overlong_line)), text::printable(text.names()));
  }
}

void print_weights(const std::vector<nmt::Corpus>& corpora, std::size_t which,
                   const std::vector<nmt::Stage>& stages) {
  std::int64_t first_epoch = 1;
  for (const auto& [weights, epochs] : stages) {
    const auto pairs_of = [&, &weights = weights](std::size_t i) {
      return nmt::Stage::pairs_an_epoch(corpora[i], weights[i]);
    };
    std::size_t all = 0;
    for (std::size_t i = 0; i < corpora.size(); ++i) all += pairs_of(i);
    fmt::print(stderr, "  {}weight {}, for {} of an epoch's pairs\n",
               stages.size() > 1 ? fmt::format("from epoch {}: ", first_epoch) : "", weights[which],
               percent(share_of(pairs_of(which), all)));
    first_epoch += epochs;
  }
}

}  // namespace

std::string in_words(const nmt::Filtered& removed, const TrainFlags& options) {
  Words counts;
  const auto add = [&counts](const auto& flag, std::size_t count) {
    if (static_cast<bool>(*flag))
      counts.push_back(fmt::format("{} by --{}", text::with_commas(count), flag.name()));
  };
  add(options.max_length_ratio, removed.length_ratio);
  add(options.drop_copies, removed.copies);
  add(options.drop_valid_overlap, removed.held_out);
  add(options.drop_duplicates, removed.duplicates);
  return fmt::to_string(fmt::join(counts, ", "));
}

DataSummary::DataSummary(const TrainFlags& options, const nmt::Vocabulary& vocabulary)
    : options_(options),
      vocabulary_(vocabulary),
      resumes_(!Trainer::checkpoints_in(*options.out).empty()) {}

void DataSummary::training(const std::vector<text::ParallelText>& texts,
                           const std::vector<nmt::Corpus>& corpora,
                           const std::vector<nmt::Filtered>& removed, int max_length) const {
  for (std::size_t i = 0; i < corpora.size(); ++i) {
    const nmt::Corpus& corpus = corpora[i];
    fmt::print(stderr, "training on {} pairs of {}\n", text::with_commas(corpus.size()),
               text::printable(texts[i].names()));
    if (const std::string counts = in_words(removed[i], options_); !counts.empty())
      fmt::print(stderr, "  filtered out: {}\n", counts);
    print_weights(corpora, i, stages_of(options_));
    const auto [source, target] = print_shares(corpus, vocabulary_);
    warn_of_skipped(texts[i], corpus, max_length);

    const double unknown = std::max(source.unknown, target.unknown);
    report_unknown(
        fmt::format("{} of the {} tokens of {} are unknown to the vocabulary", percent(unknown),
                    unknown == target.unknown ? "target" : "source", texts[i].names()),
        unknown);
    constexpr double many_bytes = 0.1;
    if (can_extend() && std::max(source.bytes, target.bytes) > many_bytes) {
      fmt::print(stderr, "note: bytes make sentences long; --extend-vocab adds their characters\n");
    }
  }
}

void DataSummary::tags(const TagCounts& tags, const std::vector<text::ParallelText>& texts) const {
  std::size_t lines = 0;
  for (const text::ParallelText& text : texts) lines += text.size();
  std::size_t unknown = 0;
  std::string example;
  for (const auto& [tag, count] : tags) {
    if (vocabulary_.contains(tag)) continue;
    if (std::exchange(unknown, unknown + count) == 0) example = tag;
  }
  const double share = share_of(unknown, lines);
  report_unknown(fmt::format("{} of the source lines begin with a tag that the vocabulary lacks, "
                             "such as {}",
                             percent(share), example),
                 share);
}

void DataSummary::validation(const std::string& name, const text::ParallelText& text,
                             const nmt::Corpus& corpus) const {
  fmt::print(stderr, "validating on {} pairs of {}{}\n", text::with_commas(corpus.size()),
             text::printable(text.names()), name.empty() ? "" : ", as " + name);
  print_shares(corpus, vocabulary_);
  warn_of_skipped(text, corpus, nmt::max_positions);
}

bool DataSummary::can_extend() const {
  return !options_.learns_vocabulary() && !options_.distills("word") &&
         vocabulary_.multilingual() == nullptr;
}

void DataSummary::report_unknown(const std::string& problem, double share) const {
  if (share == 0) return;
  const std::string remedy =
      options_.learns_vocabulary()
          ? fmt::format("--vocab-size {} is too small for byte pieces, which need about {}",
                        *options_.vocab_size, nmt::least_size_for_bytes)
      : can_extend() ? "--extend-vocab adds the missing pieces"
                     : "this vocabulary cannot grow";
  if (resumes_) {
    fmt::print(stderr, "warning: {}\n", text::abridged(problem));
  } else if (share <= *options_.max_unknown) {
    fmt::print(stderr, "warning: {}; {}\n", text::abridged(problem), remedy);
  } else {
    throw UsageError(
        fmt::format("{}; {}, and --max-unknown 1 trains without them", problem, remedy));
  }
}

}  // namespace lockstep::cli

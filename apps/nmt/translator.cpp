#include "apps/nmt/translator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "apps/nmt/jobs.hpp"
#include "apps/nmt/model_config.hpp"
#include "apps/text/lines.hpp"

namespace lockstep::nmt {
namespace {

/// A line, or as much of one as the model takes.
struct Segment {
  [[nodiscard]] std::size_t size() const { return std::max(source.size(), target.size()); }

  std::size_t line = 0;
  Tokens source{};
  Tokens target{};  ///< If it is given.
  RandomKey key{};
  NBest found{};
};

using Segments = std::vector<Segment*>;

/// Sentences of one length finish at about the same step, which keeps a batch full.
Segments by_length(std::vector<Segment>& segments) {
  Segments order(segments.size());
  std::ranges::transform(segments, order.begin(), [](Segment& segment) { return &segment; });
  std::ranges::stable_sort(order, {}, &Segment::size);
  return order;
}

/// A search has a row of logits for each place in the beam, so no sentence counts as shorter.
std::vector<Batch> batches_of(const Segments& order, std::size_t max_tokens, std::size_t beam,
                              const std::function<Batch(const Segments&)>& pack) {
  std::vector<Batch> batches;
  for (auto next = order.begin(); next != order.end();) {
    Segments part;
    for (std::size_t tokens = 0; next != order.end(); part.push_back(*next++)) {
      tokens += std::max((*next)->size(), beam);
      if (tokens > max_tokens && !part.empty()) break;
    }
    batches.push_back(pack(part));
  }
  return batches;
}

std::vector<Segment> split(const Vocabulary& vocabulary, std::span<const std::string> lines,
                           RandomKey key, std::size_t first_line) {
  const std::size_t room = max_positions - vocabulary.framed(Side::source, {}).size();
  std::vector<Segment> segments;
  for (std::size_t line = 0; line < lines.size(); ++line) {
    const Tokens tokens = vocabulary.encode(Side::source, lines[line]);
    for (std::size_t first = 0; first < tokens.size(); first += room) {
      const std::span part =
          std::span(tokens).subspan(first, std::min(tokens.size() - first, room));
      segments.push_back({.line = line,
                          .source = vocabulary.framed(Side::source, part),
                          .key = key.child(first_line + line).child(first)});
    }
  }
  return segments;
}

/// Continues each of a line's translations with that of its next part.
void append(NBest& line, const NBest& part) {
  line.resize(line.empty() ? part.size() : std::min(line.size(), part.size()));
  for (std::size_t i = 0; i < line.size(); ++i) {
    line[i].tokens.insert(line[i].tokens.end(), part[i].tokens.begin(), part[i].tokens.end());
    line[i].log_probability += part[i].log_probability;
  }
}

}  // namespace

std::vector<std::vector<Translation>> Translator::translate(std::span<const std::string> lines,
                                                            std::size_t first_line) const {
  std::vector<Segment> segments =
      split(vocabulary, lines, random_key(seed, Purpose::evaluation), first_line);
  const Segments order = by_length(segments);
  const auto pack = [this](const Segments& part) {
    SearchJob job{.eos = vocabulary.eos(), .options = search, .shortlist = shortlist};
    job.options.tag = vocabulary.tag(Side::target);
    for (const Segment* segment : part) {
      job.sources.push_back(segment->source);
      job.keys.push_back(segment->key);
    }
    return job.pack();
  };
  if (!order.empty()) {
    std::size_t next = 0;
    const std::size_t rows = search.samples ? search.n_best : search.beam;
    for (const Bytes& answer : map(SearchJob::name, batches_of(order, max_tokens, rows, pack))) {
      for (NBest& found : SearchJob::unpack_answer(answer))
        order.at(next++)->found = std::move(found);
    }
  }

  std::vector<NBest> whole(lines.size());
  std::vector<std::size_t> parts(lines.size());
  for (const Segment& segment : segments) {
    append(whole[segment.line], segment.found);
    ++parts[segment.line];
  }
  std::vector<std::vector<Translation>> lists;
  for (std::size_t line = 0; line < whole.size(); ++line) {
    std::vector<Translation>& list = lists.emplace_back(whole[line].empty() ? 1 : 0);
    for (auto& [tokens, log_probability] : whole[line]) {
      const double score = search.score(log_probability, tokens.size());
      const std::size_t ends = std::erase(tokens, vocabulary.eos());
      list.push_back({vocabulary.decode(tokens), log_probability, score, ends < parts[line]});
    }
  }
  return lists;
}

std::vector<Translation> Translator::score(std::span<const std::string> sources,
                                           std::span<const std::string> targets,
                                           std::size_t first_line) const {
  std::vector<Translation> scored;
  std::vector<Segment> pairs;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const Segment& pair =
        pairs.emplace_back(Segment{i, vocabulary.sentence(Side::source, sources[i]),
                                   vocabulary.sentence(Side::target, targets[i])});
    if (pair.size() > max_positions) {
      fmt::print(stderr,
                 "warning: line {} scores -inf: a side has {} tokens, over the model's {}\n",
                 text::with_commas(first_line + i), text::with_commas(pair.size()),
                 text::with_commas(max_positions));
      pairs.pop_back();
    }
    constexpr double impossible = -std::numeric_limits<double>::infinity();
    scored.push_back({targets[i], impossible, impossible});
  }
  if (pairs.empty()) return scored;
  const Segments order = by_length(pairs);
  const auto pack = [](const Segments& part) {
    std::vector<Corpus::Pair> views;
    views.reserve(part.size());
    for (const Segment* pair : part) views.push_back({pair->source, pair->target});
    return pack_pairs(views);
  };
  std::vector<float> log_probabilities;
  for (const Bytes& answer : map(scoring_job, batches_of(order, max_tokens, 1, pack))) {
    const TensorMap tensors = from_safetensors(answer);
    std::ranges::copy(tensors.at("log_probabilities").values<float>(),
                      std::back_inserter(log_probabilities));
  }

  auto next = log_probabilities.begin();
  const int given = vocabulary.tag(Side::target) == no_token ? 0 : 1;  // As it is in a search.
  for (const Segment* pair : order) {
    const double sum = std::accumulate(next + given, next + std::ssize(pair->target), 0.0);
    scored[pair->line] = {targets[pair->line], sum, search.score(sum, pair->target.size() - given)};
    next += std::ssize(pair->target);
  }
  return scored;
}

}  // namespace lockstep::nmt

#include <algorithm>
#include <functional>
#include <map>

#include "apps/nmt/search.hpp"

namespace lockstep::nmt {
namespace {

struct Candidate {
  std::size_t parent = 0;
  Token token = 0;
  double log_probability = 0;
};

/// The search for one sentence.
struct Search {
  std::size_t max_length = 0;
  /// By score. Among equals, the first to be finished comes first.
  std::multimap<double, Hypothesis, std::greater<>> finished{};
};

/// All unfinished translations of a batch. The two lists run in parallel.
struct Beams {
  std::vector<Decoder::Prefix> prefixes;
  std::vector<Hypothesis> hypotheses;
};

Hypothesis extended(const Beams& last, const Candidate& candidate) {
  Hypothesis longer{last.hypotheses[candidate.parent].tokens, candidate.log_probability};
  longer.tokens.push_back(candidate.token);
  return longer;
}

/// Moves the best candidates for one sentence to `next`, or finishes them. An `eos` counts only
/// among the first `beam`, and takes no place from an unfinished translation.
void advance(std::size_t sentence, Search& search, std::vector<Candidate> candidates,
             const Beams& last, Beams& next, Token eos, const SearchOptions& options) {
  const std::size_t beam = options.beam;
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::log_probability);
  const std::size_t length = last.hypotheses[candidates.front().parent].tokens.size() + 1;
  for (const Candidate& candidate :
       std::span(candidates).first(std::min(beam, candidates.size()))) {
    if (candidate.token != eos && length < search.max_length) continue;
    search.finished.emplace(options.score(candidate.log_probability, length),
                            extended(last, candidate));
  }
  if (length >= search.max_length) return;
  // A beam's worth of poor endings is no reason to stop while a better translation is under way.
  const double leader = options.score(candidates.front().log_probability, length);
  if (search.finished.size() >= beam && search.finished.begin()->first >= leader) return;

  std::size_t kept = 0;
  for (const Candidate& candidate : candidates) {
    if (candidate.token == eos) continue;
    next.prefixes.push_back({sentence, candidate.parent, candidate.token});
    next.hypotheses.push_back(extended(last, candidate));
    if (++kept == beam) break;
  }
}

}  // namespace

std::vector<NBest> beam_search(Decoder& decoder, std::span<const Tokens> sources, Token eos,
                               const SearchOptions& options) {
  if (sources.empty()) return {};
  Beams beams{begin_search(decoder, sources, options), std::vector<Hypothesis>(sources.size())};
  std::vector<Search> searches;
  for (const Tokens& source : sources) searches.push_back({options.limit_for(source.size())});

  while (!beams.prefixes.empty()) {
    // One more than the beam, since one of them may be `eos`.
    const auto continuations = decoder.step(beams.prefixes, options.beam + 1);
    Beams next;
    for (std::size_t row = 0; row < continuations.size();) {
      const std::size_t sentence = beams.prefixes[row].sentence;
      std::vector<Candidate> candidates;
      for (; row < continuations.size() && beams.prefixes[row].sentence == sentence; ++row) {
        for (const auto [token, log_probability] : continuations[row]) {
          if (token == eos && beams.hypotheses[row].tokens.size() < options.min_length) continue;
          candidates.push_back(
              {row, token, beams.hypotheses[row].log_probability + log_probability});
        }
      }
      advance(sentence, searches[sentence], std::move(candidates), beams, next, eos, options);
    }
    beams = std::move(next);
  }

  std::vector<NBest> lists;
  for (Search& search : searches) {
    NBest& list = lists.emplace_back();
    for (auto& [score, hypothesis] : search.finished) {
      if (list.size() < options.n_best) list.push_back(std::move(hypothesis));
    }
  }
  return lists;
}

}  // namespace lockstep::nmt

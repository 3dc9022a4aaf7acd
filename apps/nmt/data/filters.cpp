#include "apps/nmt/data/filters.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

namespace lockstep::nmt {
namespace {

using Sentence = std::span<const Token>;

std::uint64_t hash_of(Sentence tokens, std::uint64_t seed = 0) {
  return XXH3_64bits_withSeed(tokens.data(), tokens.size_bytes(), seed);
}

std::array<Sentence, 2> words_in(Corpus::Pair pair, const Vocabulary& vocabulary) {
  return {vocabulary.words_of(Side::source, pair.source),
          vocabulary.words_of(Side::target, pair.target)};
}

/// Each side may have a model of its own, which splits the same text otherwise.
std::string spelling_of(Sentence tokens, const Vocabulary& vocabulary) {
  std::string text;
  for (const Token token : tokens) text += vocabulary.piece(token);
  return text;
}

std::size_t remove_held_out(Corpus& corpus, const std::vector<const Corpus*>& held_out,
                            const Vocabulary& vocabulary) {
  std::unordered_set<std::uint64_t> sources;
  std::unordered_set<std::uint64_t> targets;
  for (const Corpus* set : held_out) {
    for (std::size_t i = 0; i < set->size(); ++i) {
      const auto [source, target] = words_in((*set)[i], vocabulary);
      sources.insert(hash_of(source));
      targets.insert(hash_of(target));
    }
  }
  return corpus.remove_if([&](std::size_t i) {
    const auto [source, target] = words_in(corpus[i], vocabulary);
    return sources.contains(hash_of(source)) || targets.contains(hash_of(target));
  });
}

/// By sorting, which takes less than half the memory of a hash set.
std::size_t remove_duplicates(Corpus& corpus) {
  std::vector<std::pair<std::uint64_t, std::size_t>> hashes(corpus.size());
  for (std::size_t i = 0; i < corpus.size(); ++i) {
    hashes[i] = {hash_of(corpus[i].target, hash_of(corpus[i].source)), i};
  }
  std::ranges::sort(hashes);
  std::vector<bool> repeats(corpus.size());
  for (std::size_t i = 1; i < hashes.size(); ++i) {
    repeats[hashes[i].second] = hashes[i].first == hashes[i - 1].first;
  }
  return corpus.remove_if([&](std::size_t i) -> bool { return repeats[i]; });
}

}  // namespace

Filtered filter(Corpus& corpus, const Filters& filters, const Vocabulary& vocabulary) {
  Filtered removed;
  if (filters.max_length_ratio > 0) {
    removed.length_ratio = corpus.remove_if([&](std::size_t i) {
      const auto [source, target] = words_in(corpus[i], vocabulary);
      const auto [shorter, longer] = std::minmax({source.size(), target.size()});
      return static_cast<double>(longer) / static_cast<double>(shorter) > filters.max_length_ratio;
    });
  }
  if (filters.copies) {
    removed.copies = corpus.remove_if([&](std::size_t i) {
      const auto [source, target] = words_in(corpus[i], vocabulary);
      return spelling_of(source, vocabulary) == spelling_of(target, vocabulary);
    });
  }
  if (!filters.held_out.empty())
    removed.held_out = remove_held_out(corpus, filters.held_out, vocabulary);
  if (filters.duplicates) removed.duplicates = remove_duplicates(corpus);
  return removed;
}

}  // namespace lockstep::nmt

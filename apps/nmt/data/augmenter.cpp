#include "apps/nmt/data/augmenter.hpp"

#include <algorithm>

#include "apps/nmt/data/typos.hpp"
#include "apps/nmt/model_config.hpp"
#include "apps/text/unicode.hpp"

namespace lockstep::nmt {
namespace {

constexpr std::array both_sides{Side::source, Side::target};

std::array<std::span<const Token>, 2> sides_of(Corpus::Pair pair) {
  return {pair.source, pair.target};
}

Augmenter::Varied copy_of(Corpus::Pair pair) {
  return {{Tokens(pair.source.begin(), pair.source.end()),
           Tokens(pair.target.begin(), pair.target.end())}};
}

}  // namespace

Augmenter::Augmenter(const Vocabulary& vocabulary, const Augmentation& rates)
    : vocabulary_(vocabulary),
      rates_(rates),
      samplers_{SubwordSampler(vocabulary, Side::source),
                SubwordSampler(vocabulary, Side::target)} {}

Augmenter::Varied Augmenter::vary(Corpus::Pair pair, RandomKey key) const {
  Chance chance(key);
  Varied varied;
  Words words;
  for (const std::size_t i : {0, 1}) {
    const std::span sentence = sides_of(pair)[i];
    const std::span own = vocabulary_.words_of(both_sides[i], sentence);
    varied.sides[i].assign(sentence.begin(), own.begin());
    words[i].assign(own.begin(), own.end());
  }
  words = retyped(std::move(words), chance);
  for (const std::size_t i : {0, 1}) {
    if (rates_.subword_dropout > 0)
      words[i] = samplers_[i].resample(words[i], rates_.subword_dropout, chance);
    varied.sides[i].insert(varied.sides[i].end(), words[i].begin(), words[i].end());
    varied.sides[i].push_back(vocabulary_.eos());
    if (varied.sides[i].size() > max_positions) return copy_of(pair);
  }
  return varied;
}

Augmenter::Words Augmenter::retyped(Words words, Chance& chance) const {
  const bool upper = chance.happens(rates_.upper_case);
  const bool title = !upper && chance.happens(rates_.title_case / (1 - rates_.upper_case));
  const bool typo = chance.happens(rates_.typos);
  Words typed = words;
  for (const std::size_t i : {0, 1}) {
    const bool slips = typo && both_sides[i] == Side::source;
    if (!upper && !title && !slips) continue;
    const auto is_text = [&](Token token) {
      return samplers_[i].is_plain(token) || vocabulary_.is_byte(token);
    };
    if (!std::ranges::all_of(words[i], is_text)) return words;
    std::string line = vocabulary_.decode(words[i], both_sides[i]);
    if (upper) line = text::uppercased(line);
    if (title) line = text::titlecased(line);
    if (slips) line = with_typo(line, chance);
    typed[i] = vocabulary_.encode(both_sides[i], line);
    if (typed[i].empty() || !std::ranges::all_of(typed[i], is_text)) return words;
  }
  return typed;
}

bool Augmenter::join(Varied& first, const Varied& next) const {
  std::array<std::span<const Token>, 2> tails;
  for (const std::size_t i : {0, 1}) {
    const auto tag_of = [&](std::span<const Token> sentence) {
      return sentence.first(sentence.size() - 1 -
                            vocabulary_.words_of(both_sides[i], sentence).size());
    };
    tails[i] = std::span(next.sides[i]).subspan(tag_of(next.sides[i]).size());
    if (!std::ranges::equal(tag_of(first.sides[i]), tag_of(next.sides[i])) ||
        first.sides[i].size() - 1 + tails[i].size() > max_positions) {
      return false;
    }
  }
  for (const std::size_t i : {0, 1}) {
    first.sides[i].pop_back();
    first.sides[i].insert(first.sides[i].end(), tails[i].begin(), tails[i].end());
  }
  return true;
}

std::vector<Augmenter::Varied> Augmenter::vary_batch(std::span<const Corpus::Pair> pairs,
                                                     RandomKey key, std::size_t max_tokens) const {
  std::size_t sources = 0;
  std::size_t targets = 0;
  for (const auto& [source, target] : pairs) {
    sources += source.size();
    targets += target.size();
  }
  Chance joins(key.child(0));
  std::vector<Varied> all;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    Varied varied = vary(pairs[i], key.child(i + 1));
    sources -= pairs[i].source.size();
    targets -= pairs[i].target.size();
    if (std::max(sources + varied.sides[0].size(), targets + varied.sides[1].size()) > max_tokens)
      varied = copy_of(pairs[i]);
    sources += varied.sides[0].size();
    targets += varied.sides[1].size();
    if (all.empty() || !joins.happens(rates_.joins) || !join(all.back(), varied))
      all.push_back(std::move(varied));
  }
  return all;
}

}  // namespace lockstep::nmt

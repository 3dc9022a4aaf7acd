#include "apps/nmt/search.hpp"

#include <cmath>
#include <map>

#include "apps/nmt/jobs.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

using nmt::Tokens;
using testing::ElementsAre;

constexpr nmt::Token eos = 0;

/// The probabilities of the tokens 0 to 2 after a source's first token and a prefix.
using Logits = std::map<Tokens, std::array<float, 3>>;

class TableDecoder final : public nmt::Decoder {
 public:
  explicit TableDecoder(Logits table) : table_(std::move(table)) {}

  void start(std::span<const Tokens> sources) override {
    sources_.assign(sources.begin(), sources.end());
    paths_.clear();
  }

  std::vector<std::vector<Continuation>> step(std::span<const Prefix> prefixes,
                                              std::size_t count) override {
    std::vector<Tokens> paths;
    std::vector<std::vector<Continuation>> lists;
    for (const auto& [sentence, parent, token] : prefixes) {
      Tokens& path = paths.emplace_back(paths_.empty() ? Tokens() : paths_.at(parent));
      path.push_back(paths_.empty() ? sources_.at(sentence).front() : token);
      // Off the table, the model rambles on.
      const auto next = table_.contains(path) ? table_[path] : std::array{1e-6F, 0.02F, 0.01F};
      auto& list = lists.emplace_back();
      for (nmt::Token i = 0; i < 3; ++i) list.push_back({i, std::log(next.at(i))});
      std::ranges::sort(list, std::greater(), &Continuation::log_probability);
      list.resize(std::min(list.size(), count));
    }
    paths_ = paths;
    return lists;
  }

  std::vector<Continuation> draw(std::span<const Prefix> prefixes, std::span<const double> uniforms,
                                 const nmt::Sampling& /*sampling*/, nmt::Token banned) override {
    std::vector<Continuation> drawn;
    for (std::vector<Continuation>& list : step(prefixes, 3)) {
      std::erase_if(list, [banned](Continuation each) { return each.token == banned; });
      double left = uniforms[drawn.size()];
      auto next = list.begin();
      while (next + 1 != list.end() && (left -= std::exp(next->log_probability)) >= 0) ++next;
      drawn.push_back(*next);
    }
    return drawn;
  }

 private:
  Logits table_;
  std::vector<Tokens> sources_;
  std::vector<Tokens> paths_;
};

std::vector<nmt::NBest> lists_for(const std::vector<Tokens>& sources, nmt::SearchOptions options) {
  TableDecoder decoder({
      // After source 7, token 1 looks better than 2, but is not.
      {{7}, {0.01F, 0.55F, 0.44F}},
      {{7, 1}, {0.4F, 0.3F, 0.3F}},
      {{7, 2}, {0.98F, 0.01F, 0.01F}},
      // After source 8, nothing is likelier than "1 2", which is likelier for each token.
      {{8}, {0.5F, 0.45F, 0.05F}},
      {{8, 1}, {0.01F, 0.01F, 0.98F}},
      {{8, 2}, {0.01F, 0.5F, 0.49F}},
      {{8, 1, 2}, {0.98F, 0.01F, 0.01F}},
      // After source 6, the end is always the runner-up.
      {{6}, {0.09F, 0.9F, 0.01F}},
      {{6, 1}, {0.09F, 0.9F, 0.01F}},
      {{6, 1, 1}, {0.09F, 0.9F, 0.01F}},
      {{6, 1, 1, 1}, {0.9F, 0.09F, 0.01F}},
  });
  std::vector<RandomKey> keys;
  keys.reserve(sources.size());
  for (const Tokens& source : sources) keys.push_back(RandomKey{}.child(source.front()));
  return nmt::SearchJob{sources, eos, options, keys}.run(decoder);
}

/// The best translations, without `eos`.
std::vector<Tokens> search(const std::vector<Tokens>& sources, std::size_t beam,
                           double length_penalty = 1) {
  std::vector<Tokens> best;
  for (nmt::NBest& list : lists_for(sources, {beam, 1, length_penalty})) {
    std::erase(list.at(0).tokens, eos);
    best.push_back(list[0].tokens);
  }
  return best;
}

TEST(BeamSearch, IsGreedyWithABeamOfOne) {
  EXPECT_THAT(search({{7, eos}, {8, eos}}, 1), ElementsAre(Tokens{1}, Tokens{}));
}

TEST(BeamSearch, FindsTheBestMeanLogProbabilityOfEachSentenceInABatch) {
  EXPECT_THAT(search({{7, eos}, {8, eos}, {7, eos}}, 2),
              ElementsAre(Tokens{2}, Tokens{1, 2}, Tokens{2}));
}

TEST(BeamSearch, PrefersTheLikeliestWithoutALengthPenalty) {
  EXPECT_THAT(search({{8, eos}}, 2, 0), ElementsAre(Tokens{}));
}

TEST(BeamSearch, ListsTheBestWithTheirLogProbabilities) {
  const nmt::NBest list = lists_for({{7, eos}}, {.beam = 2, .n_best = 2}).at(0);
  ASSERT_EQ(list.size(), 2);
  EXPECT_EQ(list[0].tokens, (Tokens{2, eos}));
  EXPECT_NEAR(list[0].log_probability, std::log(0.44 * 0.98), 1e-6);
  EXPECT_EQ(list[1].tokens, (Tokens{1, eos}));
  EXPECT_NEAR(list[1].log_probability, std::log(0.55 * 0.4), 1e-6);
}

TEST(BeamSearch, GoesOnPastPoorEndings) {
  EXPECT_THAT(search({{6, eos}}, 2), ElementsAre(Tokens{1, 1, 1}));
}

TEST(BeamSearch, CutsOffATranslationThatNeverEnds) {
  EXPECT_THAT(search({{9, 9, eos}, {7, eos}}, 2), ElementsAre(Tokens(16, 1), Tokens{2}));
}

TEST(Search, KeepsWithinTheLengths) {
  for (const bool samples : {false, true}) {
    const auto lengths = [samples](nmt::Token source, nmt::SearchOptions options) {
      options.samples = samples;
      options.n_best = 4;
      std::vector<std::size_t> all;
      const std::vector<nmt::NBest> lists = lists_for({{source, eos}}, options);
      for (const nmt::Hypothesis& each : lists.at(0)) all.push_back(each.tokens.size());
      return all;
    };
    EXPECT_THAT(lengths(8, {.min_length = 2}), testing::Each(testing::Ge(3)));
    EXPECT_THAT(lengths(9, {.min_length = 4, .max_length = 5}), testing::Each(5));
    EXPECT_THAT(lengths(9, {.min_length = 30}), testing::Each(31));
    EXPECT_THAT(lengths(9, {.min_length = 10, .max_length_factor = 0.5}), testing::Each(11));
  }
}

TEST(BeamSearch, GoesOnFromATagThatCostsNothing) {
  const nmt::Hypothesis best = lists_for({{8, eos}}, {.tag = 1}).at(0).at(0);
  EXPECT_EQ(best.tokens, (Tokens{2, eos}));
  EXPECT_NEAR(best.log_probability, std::log(0.98 * 0.98), 1e-6);
}

TEST(Sampling, GivesEachTranslationWithItsProbabilityWhateverElseIsInTheBatch) {
  const nmt::SearchOptions options{.n_best = 4000, .samples = true};
  const nmt::NBest alone = lists_for({{7, eos}}, options).at(0);
  const auto share_of = [&](const Tokens& tokens) {
    return static_cast<double>(std::ranges::count(alone, tokens, &nmt::Hypothesis::tokens)) / 4000;
  };
  EXPECT_NEAR(share_of({2, eos}), 0.44 * 0.98, 0.025);
  EXPECT_NEAR(share_of({1, eos}), 0.55 * 0.4, 0.02);
  EXPECT_TRUE(std::ranges::equal(lists_for({{8, eos}, {7, eos}}, options).at(1), alone, {},
                                 &nmt::Hypothesis::tokens, &nmt::Hypothesis::tokens));
}

TEST(BeamSearch, TakesABeamWiderThanTheVocabulary) {
  EXPECT_THAT(search({{7, eos}}, 10), ElementsAre(Tokens{2}));
}

}  // namespace
}  // namespace lockstep::test

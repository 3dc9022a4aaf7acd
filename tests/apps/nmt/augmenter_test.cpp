#include "apps/nmt/data/augmenter.hpp"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <cmath>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "apps/nmt/data/corpus_batches.hpp"
#include "apps/nmt/data/typos.hpp"
#include "apps/nmt/vocabulary/learning.hpp"
#include "lockstep/tensor.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

using nmt::Side;
using nmt::Tokens;

class Augmented : public testing::Test {
 protected:
  static nmt::Vocabulary learned() {
    const std::vector<std::string> lines{"the street is straight", "die straße ist gerade",
                                         "the tree is there", "diese gerade steht"};
    return nmt::learn_vocabulary({{{"a", lines}, {"b", lines}}},
                                 {500, 1, {">>deu<<", ">>fra<<", "<b>"}});
  }

  [[nodiscard]] nmt::Augmenter::Varied pair_of(const std::string& source,
                                               const std::string& target) const {
    return {
        {vocabulary_.sentence(Side::source, source), vocabulary_.sentence(Side::target, target)}};
  }

  /// How often each text comes out, of 1,000 times.
  [[nodiscard]] std::map<std::string, int> variants(const nmt::Augmentation& rates,
                                                    const std::string& source,
                                                    const std::string& target) const {
    const nmt::Augmenter augmenter(vocabulary_, rates);
    std::map<std::string, int> counts;
    for (std::uint64_t i = 0; i < 1000; ++i) {
      const auto varied = augmenter.vary(pair_of(source, target).view(), RandomKey{}.child(i));
      ++counts[vocabulary_.decode(varied.sides[0]) + " / " + vocabulary_.decode(varied.sides[1])];
    }
    return counts;
  }

  nmt::Vocabulary vocabulary_ = learned();
};

auto about(int count) { return testing::AllOf(testing::Gt(count - 50), testing::Lt(count + 50)); }

TEST_F(Augmented, SplitsComeAsOftenAsFromSentencePiecesOwnDropout) {
  sentencepiece::SentencePieceProcessor theirs;
  ASSERT_TRUE(theirs.LoadFromSerializedProto(vocabulary_.serialized(Side::source)).ok());
  sentencepiece::SetRandomGeneratorSeed(1);
  const nmt::SubwordSampler ours(vocabulary_, Side::source);
  constexpr int trials = 20'000;
  for (const std::string line : {"street", "ist straße"}) {
    const Tokens plain = vocabulary_.encode(Side::source, line);
    nmt::Chance chance({1});
    EXPECT_EQ(ours.resample(plain, 0, chance), plain);
    std::map<Tokens, int> surplus;
    for (int i = 0; i < trials; ++i) {
      ++surplus[ours.resample(plain, 0.2, chance)];
      --surplus[theirs.SampleEncodeAsIds(line, -1, 0.2F)];
    }
    EXPECT_GT(surplus.size(), 8);
    for (const auto& [tokens, count] : surplus) EXPECT_LT(std::abs(count), trials / 70);
  }
}

TEST(UnigramDropout, KeepsSentencePiecesSplitUnlessOneOfItsLongerPiecesIsDropped) {
  const TemporaryDirectory folder;
  std::ofstream(folder / "text") << "street streets tree trees\nstraße straßen straight strait\n";
  std::string model;
  ASSERT_TRUE(sentencepiece::SentencePieceTrainer::Train({{"input", folder / "text"},
                                                          {"model_type", "unigram"},
                                                          {"hard_vocab_limit", "false"},
                                                          {"minloglevel", "2"}},
                                                         nullptr, &model)
                  .ok());
  const auto vocabulary = nmt::Vocabulary::parse(model, "the unigram model");
  const nmt::SubwordSampler sampler(vocabulary, Side::source);
  const std::string line = "straßenstreet treestrait";
  const Tokens plain = vocabulary.encode(Side::source, line);
  nmt::Chance chance({1});
  EXPECT_EQ(sampler.resample(plain, 0, chance), plain);

  const Tokens characters = sampler.resample(plain, 1, chance);
  const auto longer = std::ranges::count_if(
      plain, [&](nmt::Token token) { return std::ranges::count(characters, token) == 0; });
  ASSERT_GT(longer, 1);
  int unchanged = 0;
  for (int i = 0; i < 1000; ++i) {
    const Tokens sampled = sampler.resample(plain, 0.2, chance);
    ASSERT_EQ(vocabulary.decode(sampled), line);
    if (sampled == plain) ++unchanged;
  }
  EXPECT_NEAR(unchanged, 1000 * std::pow(0.8, longer), 50);
}

TEST_F(Augmented, SplitsSpellTheSameTextAndKeepTagsAndSymbols) {
  const std::string source = ">>deu<< the <b>tree \u2603";
  EXPECT_THAT(variants({.subword_dropout = 0.5}, source, "gerade"),
              testing::ElementsAre(testing::Key(source + " / gerade")));
  const auto split = nmt::Augmenter(vocabulary_, {.subword_dropout = 1})
                         .vary(pair_of(">>deu<< <b>", "gerade").view(), {});
  EXPECT_EQ(split.sides[0], pair_of(">>deu<< <b>", "").sides[0]);
  EXPECT_EQ(split.sides[1].size(), std::string(" gerade.").size());
}

TEST_F(Augmented, CaseChangesBothSidesAtItsRateButNoTagOrSymbol) {
  using testing::Pair;
  const nmt::Augmentation rates{.upper_case = 0.5, .title_case = 0.3};
  EXPECT_THAT(variants(rates, ">>deu<< the sTreet", "die straße"),
              testing::UnorderedElementsAre(Pair(">>deu<< THE STREET / DIE STRASSE", about(500)),
                                            Pair(">>deu<< The STreet / Die Straße", about(300)),
                                            Pair(">>deu<< the sTreet / die straße", about(200))));
  EXPECT_THAT(variants(rates, "the tree", "<b>die"), testing::SizeIs(1));
}

TEST_F(Augmented, TyposAreOneSlipInTheSource) {
  std::set<std::string> typed;
  nmt::Chance chance({1});
  for (int i = 0; i < 1000; ++i) typed.insert(nmt::with_typo("sü x", chance));
  EXPECT_THAT(
      typed, testing::UnorderedElementsAre("ü x", "ssü x", "üs x", "s ü x", "aü x", "dü x", "saü x",
                                           "sdü x", "s x", "süü x", "s üx", "süx"));
  const std::map<std::string, int> counts = variants({.typos = 0.4}, "the street", "gerade");
  EXPECT_THAT(counts.at("the street / gerade"), about(600));
  EXPECT_THAT(counts, testing::Each(testing::Key(testing::EndsWith(" / gerade"))));
}

TEST_F(Augmented, JoinsNeighboursOfOneLanguage) {
  const std::vector pairs{pair_of(">>deu<< the", "die"), pair_of(">>deu<< tree", "steht"),
                          pair_of(">>fra<< is", "ist")};
  const auto joined =
      nmt::Augmenter(vocabulary_, {.joins = 1})
          .vary_batch({{pairs[0].view(), pairs[1].view(), pairs[2].view()}}, {}, 100);
  ASSERT_EQ(joined.size(), 2);
  EXPECT_EQ(joined[0].sides, pair_of(">>deu<< the tree", "die steht").sides);
  EXPECT_EQ(joined[1].sides, pairs[2].sides);
}

TEST_F(Augmented, BatchesStayWithinTheLimitAndFollowFromTheirPlace) {
  std::ostringstream out;
  nmt::CorpusWriter writer(out, 0);
  for (int i = 0; i < 300; ++i) writer.add(pair_of("the street is there", "die straße").view());
  writer.finish({});
  const std::string bytes = out.str();
  const nmt::Corpus corpus =
      nmt::Corpus::parse(bytes_of(bytes), nullptr, 0, vocabulary_.size()).value();
  const nmt::Batching options{
      .max_tokens = 200,
      .seed = 1,
      .augmenter = std::make_shared<nmt::Augmenter>(vocabulary_, nmt::Augmentation{0.2, 0.1})};
  nmt::CorpusBatches batches({&corpus, 1}, options);
  std::int64_t sentences = 0;
  std::int64_t tokens = 0;
  for (std::int64_t i = 0; i < batches.batch_count(2); ++i) {
    const TensorMap batch = from_safetensors(batches.batch(2, i));
    EXPECT_LE(batch.at("source").shape[0], 200);
    tokens += batch.at("source").shape[0];
    sentences += batch.at("source_lengths").shape[0];
  }
  EXPECT_EQ(sentences, 300);
  EXPECT_GT(tokens, 150 * batches.batch_count(2));
  EXPECT_NE(batches.batch(1, 3), batches.batch(2, 3));
  EXPECT_EQ(nmt::CorpusBatches({&corpus, 1}, options).batch(2, 3), batches.batch(2, 3));
}

}  // namespace
}  // namespace lockstep::test

#include "apps/nmt/data/corpus_cache.hpp"
#include "apps/nmt/vocabulary/learning.hpp"
#include "lockstep/files.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

class CorpusCache : public testing::Test {
 protected:
  static nmt::Vocabulary learn(const std::string& line) {
    const text::Document text{"text", {line}};
    return nmt::learn_vocabulary({text, text}, {.size = 40});
  }

  text::ParallelText text_of(const std::string& source, const std::string& target) {
    write_file(folder_ / "source", bytes_of(source));
    write_file(folder_ / "target", bytes_of(target));
    return text::ParallelText({(folder_ / "source").string(), (folder_ / "target").string()});
  }

  nmt::Corpus load(const text::ParallelText& text, std::size_t max_length = 8) {
    return nmt::cached_corpus(folder_ / "cache", text, vocabulary_, max_length);
  }

  /// Whether `action` leaves another file under the cache's name.
  bool rebuilds(const std::function<void()>& action) {
    fs::remove(folder_ / "link");
    fs::create_hard_link(folder_ / "cache", folder_ / "link");
    action();
    return !fs::equivalent(folder_ / "cache", folder_ / "link");
  }

  [[nodiscard]] std::string spell(std::span<const nmt::Token> side) const {
    EXPECT_EQ(side.back(), vocabulary_.eos());
    return vocabulary_.decode({side.begin(), side.end() - 1});
  }

  TemporaryDirectory folder_;
  nmt::Vocabulary vocabulary_ = learn("a b c d a b c d");
};

TEST_F(CorpusCache, DropsHalfEmptyAndOverlongPairsOnBothSidesAndCountsThem) {
  const nmt::Corpus corpus =
      load(text_of("a\n\nb\na b c d a b c d\nc\nd d\n", "b\nc\n \na\nd d d d d d d d d\nc\n"));
  ASSERT_EQ(corpus.size(), 2);
  EXPECT_EQ(spell(corpus[0].source) + "|" + spell(corpus[0].target), "a|b");
  EXPECT_EQ(spell(corpus[1].source) + "|" + spell(corpus[1].target), "d d|c");
  EXPECT_EQ(corpus.skipped().empty, 2);
  EXPECT_EQ(corpus.skipped().overlong, 2);
  EXPECT_EQ(corpus.skipped().first_overlong_line, 4);
}

TEST_F(CorpusCache, KeepsTheOrderOfManyPairs) {
  const std::vector<std::string> words{"a", "b", "c", "d", "a b", "c d", "d a"};
  std::string source;
  std::string target;
  for (std::size_t i = 0; i < 40'000; ++i) {
    source += words[i % 7] + "\n";
    target += words[i % 5] + "\n";
  }
  const nmt::Corpus corpus = load(text_of(source, target));
  ASSERT_EQ(corpus.size(), 40'000);
  for (std::size_t i = 0; i < corpus.size(); i += 997) {
    EXPECT_EQ(spell(corpus[i].source) + spell(corpus[i].target), words[i % 7] + words[i % 5]);
  }
}

TEST_F(CorpusCache, IsMadeAgainOnlyForOtherTextVocabularyOrLimit) {
  const std::string first = load(text_of("a\nb\n", "c\nd\n")).fingerprint();
  EXPECT_FALSE(
      rebuilds([&] { EXPECT_EQ(load(text_of("a \r\nb", "c\nd\n")).fingerprint(), first); }));
  EXPECT_TRUE(rebuilds([&] { EXPECT_NE(load(text_of("a\nb\n", "d\nc\n")).fingerprint(), first); }));
  EXPECT_TRUE(rebuilds([&] { load(text_of("a\nb\n", "d\nc\n"), 9); }));
  vocabulary_ = learn("d d d c c b a x");
  EXPECT_TRUE(rebuilds([&] { load(text_of("a\nb\n", "d\nc\n"), 9); }));
}

TEST_F(CorpusCache, IsMadeAgainAfterAnyDamage) {
  const text::ParallelText text = text_of("a\nb\n", "c\nd\n");
  const std::string expected = load(text).fingerprint();
  const Bytes whole = read_file(folder_ / "cache");
  for (std::size_t at = 0; at < whole.size(); at += 3) {
    Bytes flipped = whole;
    flipped[at] ^= std::byte{1};
    for (const ByteView damaged : {ByteView(flipped), ByteView(whole).first(at)}) {
      write_file(folder_ / "cache", damaged);
      EXPECT_EQ(load(text).fingerprint(), expected);
      EXPECT_EQ(read_file(folder_ / "cache"), whole);
    }
  }
}

TEST_F(CorpusCache, RefusesTextThatChangesWhileItIsRead) {
  const text::ParallelText text = text_of("a\n", "b\n");
  write_file(folder_ / "target", bytes_of("c\n"));
  EXPECT_THAT([&] { load(text); }, fails_with<Error>("changed while"));
  EXPECT_EQ(spell(load(text_of("a\n", "b\n"))[0].target), "b");
}

}  // namespace
}  // namespace lockstep::test

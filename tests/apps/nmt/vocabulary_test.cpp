#include <gmock/gmock.h>

#include <random>

#include "apps/nmt/vocabulary/learning.hpp"
#include "apps/text/unicode.hpp"

namespace lockstep::test {
namespace {

using nmt::Side;

/// Words of any characters, with text that means something to SentencePiece among them.
std::vector<std::string> odd_lines(unsigned seed, int count) {
  const std::vector<std::string> traps{"</s>", "<s>",    "<unk>",  "<pad>",  "<0x41>", "<",  " ",
                                       " ",    "\u2585", "\u2581", "\u2047", "@@",     "ab", "ba"};
  std::mt19937 random(seed);
  std::vector<std::string> lines(count);
  for (std::string& line : lines) {
    for (int i = 0; i < 12; ++i) {
      line += traps[random() % traps.size()];
      if (random() % 2 == 0) text::append(line, static_cast<char32_t>(random() % 0xd800));
    }
    line = text::clean(line).value_or("");
  }
  return lines;
}

void expect_round_trips(const nmt::Vocabulary& vocabulary, const std::vector<std::string>& lines) {
  for (const std::string& line : lines) {
    const nmt::Tokens tokens = vocabulary.encode(Side::target, line);
    EXPECT_THAT(
        tokens,
        testing::Not(testing::Contains(testing::AnyOf(vocabulary.eos(), vocabulary.unknown()))));
    EXPECT_EQ(vocabulary.decode(tokens), line);
  }
}

TEST(Vocabulary, KeepsAnyTextAtAnySizeThatHasBytes) {
  for (const int size : {402, 700, 3000}) {
    const text::Document seen{"seen", odd_lines(size, 100)};
    const auto vocabulary = nmt::learn_vocabulary({seen, seen}, {size, 1, {"@@"}});
    EXPECT_LE(vocabulary.size(), size);
    expect_round_trips(vocabulary, seen.lines);
    expect_round_trips(vocabulary, odd_lines(1, 300));
  }
}

TEST(Vocabulary, KeepsItsOwnTextWithoutBytes) {
  const text::Document seen{"seen", odd_lines(2, 20)};
  const auto vocabulary = nmt::learn_vocabulary({seen, seen}, {.size = 300});
  EXPECT_FALSE(vocabulary.contains("<0x00>"));
  expect_round_trips(vocabulary, seen.lines);
}

TEST(Vocabulary, HoldsAnyTextOnceItIsExtendedAndKeepsItsNumbers) {
  const text::Document seen{"seen", {"ab ba"}};
  for (const int size : {20, 500}) {
    const auto before = nmt::learn_vocabulary({seen, seen}, {.size = size});
    const std::vector<std::string> lines = odd_lines(3, 100);
    nmt::Pieces missing;
    for (const std::string& line : lines) before.find_missing(Side::source, line, missing);
    const nmt::Vocabulary after = before.extended(missing, nmt::PieceKind::plain);
    expect_round_trips(after, lines);
    for (const std::string& line : lines) {
      for (const nmt::Token token : after.encode(Side::source, line))
        EXPECT_FALSE(after.is_byte(token));
    }
    EXPECT_EQ(after.encode(Side::source, "ab ba"), before.encode(Side::source, "ab ba"));
  }
}

TEST(Vocabulary, NeverTakesUnknownTextForASpecialPiece) {
  const text::Document seen{"seen", {"ab ba"}};
  const auto vocabulary = nmt::learn_vocabulary({seen, seen}, {.size = 20});
  EXPECT_EQ(vocabulary.encode(Side::source, "ab</s>").back(), vocabulary.unknown());
}

TEST(Vocabulary, LearnsFromEveryPartOfALongLineWithOrWithoutSpaces) {
  for (const std::string word : {"\u5929\u6c14", "\u5929\u6c14 "}) {
    std::string line;
    while (line.size() < 100'000) line += word;
    const text::Document seen{"seen", {"x " + line + "z"}};
    expect_round_trips(nmt::learn_vocabulary({seen, seen}, {.size = 12}), seen.lines);
  }
}

}  // namespace
}  // namespace lockstep::test

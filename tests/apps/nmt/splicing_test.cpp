#include "apps/nmt/data/splicing.hpp"

#include <set>

#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

using Lines = std::vector<std::string>;

Lines splices_of(const Lines& lines, int per_line, std::uint64_t key = 0) {
  Lines made;
  nmt::splice(lines, per_line, {key}, [&](std::string line) { made.push_back(std::move(line)); });
  return made;
}

std::multiset<std::string> all_splices_of(const Lines& lines) {
  const Lines made = splices_of(lines, 100);
  return {made.begin(), made.end()};
}

TEST(Splicing, MakesEachNewSentenceOnceAndOnlyAtAWholeWord) {
  EXPECT_EQ(all_splices_of({"dogs run in parks", "cats sit in boxes", "", "men run into walls",
                            "a long line that is like no other"}),
            (std::multiset<std::string>{"dogs run in boxes", "cats sit in parks",
                                        "dogs run into walls", "men run in parks"}));
}

TEST(Splicing, MakesNoneLongerThanTheLongestLine) {
  EXPECT_EQ(all_splices_of({"one two three x y", "z x four five six"}),
            (std::multiset<std::string>{"z x y"}));
}

TEST(Splicing, KeepsTheLanguageTagOfTheFirstPart) {
  EXPECT_EQ(all_splices_of({">>cs<< a x b", ">>de<< c x d"}),
            (std::multiset<std::string>{">>cs<< a x d", ">>de<< c x b"}));
}

TEST(Splicing, GivesUpOnLinesThatShareNoWord) {
  EXPECT_EQ(all_splices_of({"犬が走る", "猫が座る", "犬が走る"}).size(), 0);
}

TEST(Splicing, MakesSoManyForEachLineByItsKey) {
  Lines lines;
  for (char c = 'a'; c <= 'z'; ++c) lines.push_back(std::string{c} + " and " + c);
  const Lines made = splices_of(lines, 3);
  ASSERT_EQ(made.size(), 3 * lines.size());
  for (std::size_t i = 0; i < made.size(); ++i) EXPECT_EQ(made[i].front(), lines[i / 3].front());
  EXPECT_NE(splices_of(lines, 3, 1), made);
  // Stored runs name their distilled text by the seed, so these must stay.
  EXPECT_EQ(Lines(made.begin(), made.begin() + 3), (Lines{"a and m", "a and q", "a and s"}));
}

}  // namespace
}  // namespace lockstep::test

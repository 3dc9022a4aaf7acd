#include "apps/text/table.hpp"

#include "tests/support/helpers.hpp"
#include "tests/support/text_files.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Table {
  explicit Table(std::string_view file, const text::TableFormat& format = {}) {
    text::TableReader reader({in_steps(file), "f.tsv"}, format);
    while (const auto pair = reader.next()) {
      pairs += std::to_string(reader.line()) + ":" + pair->front() + "|" + pair->back() + ";";
    }
    warnings = reader.warnings();
  }

  std::string pairs;
  std::vector<std::string> warnings;
};

TEST(Table, GivesTheChosenColumnsBelowItsHeader) {
  for (const char* fields : {"3,2", "en,de", "en, 2"}) {
    const Table table("\nid\tde\ten\n1\teins\tone\n\n2\t\ttwo\t\n",
                      {.fields = fields, .header = true});
    EXPECT_EQ(table.pairs, "3:one|eins;4:|;5:two|;");
    EXPECT_THAT(table.warnings, ElementsAre());
  }
}

TEST(Table, ReadsQuotesAsSpreadsheetsWriteThem) {
  const std::string file = "\"a \"\"b\"\"\"\t\"c\td\r\n\r\ne \"\r\n\"\"\t5\" nails\n";
  EXPECT_EQ(Table(file, {.quoted = true}).pairs, "1:a \"b\"|c d e;4:|5\" nails;");
}

TEST(Table, WarnsOfQuotesAndOfShiftedColumns) {
  EXPECT_THAT(Table("\"a\"\t\"b\"\n").warnings, ElementsAre(HasSubstr("--tsv-quoted")));
  EXPECT_THAT(Table("a\tb\n\"c \"\"d\"\"\"\te\n").warnings,
              ElementsAre(HasSubstr("line 2 of f.tsv is quoted")));
  EXPECT_THAT(Table("a\tb\n\"Hi.\"\t\"Hallo.\"\nc\td\n").warnings, ElementsAre());
  EXPECT_THAT(Table("a\tb\t1\nc\td\te\t2\n", {.fields = "1,2"}).warnings,
              ElementsAre(HasSubstr("line 2 of f.tsv has more columns")));
}

TEST(Table, RefusesARowThatDoesNotFitWithTheRemedy) {
  const auto refuses = [](const std::string& file, const text::TableFormat& format,
                          const char* problem) {
    EXPECT_THAT([&] { return Table(file, format); },
                fails_with<UsageError>("line 2 of f.tsv", problem));
  };
  refuses("a\tb\nc\td\t0.9\n", {}, "--tsv-fields");
  refuses("a\tb\n\"c\nd\"\te\n", {}, "add --tsv-quoted");
  refuses("a\tb\tc\nd\te\n", {.fields = "1,3"}, "--tsv-fields names column 3");
  refuses("a\tb\n\"c\" d\te\n", {.quoted = true}, "text after a closing quote");
  refuses("a\tb\n\"c\td\ne\tf\n", {.quoted = true}, "not closed");
  refuses("a\tb\n\"" + std::string(1 << 21, '\n') + "\"\tc\n", {.quoted = true}, "not closed");
  for (const char* fields : {"1", "1,1", "0,1", "-1,2", "1,2,3", "1-2", "en,de"}) {
    EXPECT_THAT([&] { return Table("en\tde\tde\n", {.fields = fields, .header = true}); },
                fails_with<UsageError>("--tsv-fields"));
  }
}

TEST(Table, WarnsOfAQuoteThatJoinsRows) {
  EXPECT_THAT(Table("a\tb\n\"c\td\ne\"\tf\n", {.quoted = true}).warnings,
              testing::ElementsAre(testing::HasSubstr("line 2 of f.tsv runs on")));
}

}  // namespace
}  // namespace lockstep::test

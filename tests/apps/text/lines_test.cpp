#include "apps/text/lines.hpp"

#include "apps/text/unicode.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/text_files.hpp"

namespace lockstep::test {
namespace {

using namespace std::string_literals;
using Lines = std::vector<std::string>;

Lines lines_of(std::string_view bytes, std::size_t step = 1 << 16,
               const std::string& encoding = "") {
  return text::LineReader(in_steps(bytes, step), "f.txt", encoding).read(SIZE_MAX, SIZE_MAX);
}

std::string gzipped(std::string_view plain) { return packed(plain, "gzip"); }

std::string utf16(std::u16string_view units, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : units) {
    for (const bool high : {big_endian, !big_endian})
      bytes += static_cast<char>(high ? unit >> 8 : unit);
  }
  return bytes;
}

TEST(Lines, AreTheSameHoweverTheFileWasSaved) {
  const std::string plain = "Zwölf Bären\n\n😀 한 à\n";
  const std::u16string_view wide = u"\ufeffZwölf Bären\r\n\r\n😀 한 à\r\n";
  const Lines files{plain,
                    "Zwölf Bären\r\n\r\n😀 한 à\r\n",
                    "Zwölf Bären\n\n😀 한 à",
                    "\ufeffZwölf Bären\n\ufeff\n\ufeff\ufeff😀 한 à\n\ufeff",
                    "Zwo\u0308lf Ba\u0308ren\n\n😀 \u1112\u1161\u11ab a\u0300\n",
                    "  Zwölf \u00a0 Bären \n \t\n😀\u3000한  à \n",
                    "Zwölf\rBären\n\u2028\n😀\u0085한\0à\n"s,
                    utf16(wide, false),
                    utf16(wide, true),
                    gzipped(utf16(wide, false))};
  for (const std::string& file : files) {
    for (const std::size_t step : {1, 3, 1000}) {
      EXPECT_EQ(lines_of(file, step), (Lines{"Zwölf Bären", "", "😀 한 à"}))
          << &file - files.data();
    }
  }
}

TEST(Lines, AreNoneInAnEmptyFileOfAnyKind) {
  for (const std::string& file : {""s, "\ufeff"s, utf16(u"\ufeff", false), gzipped("")}) {
    EXPECT_EQ(lines_of(file), Lines());
  }
}

TEST(Lines, AreTextThoughTheyBeginLikeSomethingElse) {
  for (const std::string line : {"BZh", "BZh9 is a sign", "begin 644 file", "begin-base64 644 file",
                                 "PK00 is a code", "+/v8 x", "]", "ustar", "7z", "MZ"}) {
    EXPECT_EQ(lines_of(line + "\nM86)C\n"), (Lines{line, "M86)C"}));
  }
}

TEST(Lines, KeepAStrayNulOrCarriageReturnAsASpace) {
  const std::vector<std::pair<std::string, Lines>> cases{{"a\0b\n"s, {"a b"}},
                                                         {"Hello!\0\n"s, {"Hello!"}},
                                                         {"\0one\ntwo\n\0"s, {"one", "two", ""}},
                                                         {"a\nb\nc\nd\n", {"a", "b", "c", "d"}},
                                                         {"a\rb\rc\n", {"a b c"}},
                                                         {"one\na\rb", {"one", "a b"}},
                                                         {"alone\r", {"alone"}},
                                                         {"a\r\r\nb\r\r\n", {"a", "b"}}};
  for (const auto& [file, lines] : cases) EXPECT_EQ(lines_of(file), lines);
}

TEST(Lines, ComeWithoutWaitingForTheNext) {
  const std::vector<std::pair<std::string, std::string>> cases{{"Hi\n", ""},
                                                               {"Hi\nand a half", ""},
                                                               {gzipped("Hi\n"), ""},
                                                               {"Hi\n", "cp1250"},
                                                               {"Hi\n", "utf-16le"},
                                                               {utf16(u"\ufeffHi\n", false), ""},
                                                               {utf16(u"Hi\n", false), "utf-16le"}};
  for (const auto& [bytes, encoding] : cases) {
    int reads = 0;
    const auto terminal = [&reads, first = bytes] { return ++reads == 1 ? first : ""; };
    EXPECT_EQ(text::LineReader(terminal, "f.txt", encoding).next(), "Hi");
    EXPECT_EQ(reads, 1) << bytes;
  }
}

TEST(Lines, AreInTheGivenEncodingUnlessTheyAreUtf8OrMarked) {
  const std::string czech = "Pes běží\n";
  const std::vector<std::array<std::string, 3>> cases{
      {"Pes b\xec\x9e\xed\n", "CP1250", "Pes běží"},
      {czech, "cp1250", "Pes běží"},
      {czech, "utf-16be", "Pes běží"},
      {czech, "utf8", "Pes běží"},
      {"\ufeff" + czech, "cp1250", "Pes běží"},
      {utf16(u"\ufeffPes běží\n", false), "utf-16be", "Pes běží"},
      {utf16(u"Собака бежит.\n", true), "utf-16be", "Собака бежит."},
      {utf16(u"你好\n", false), "utf-16le", "你好"},
      {"\xff\xfe\0\0a\0\0\0"s, "", "a"},
      {"\xc4\xe3\xba\xc3\n", "gbk", "你好"},
      {"\x1b$B$\"\x1b(B\n", "iso-2022-jp", "あ"}};
  for (const auto& [file, encoding, line] : cases) {
    for (const std::size_t step : {2, 1000}) EXPECT_EQ(lines_of(file, step, encoding), Lines{line});
  }
  const std::string ascii(100'000, '\n');
  EXPECT_EQ(lines_of(ascii + czech, 1000, "cp1250").back(), "Pes běží");
  EXPECT_EQ(lines_of(ascii + "b\xec\x9e\xed", 1000, "cp1250").back(), "běží");
}

TEST(Lines, AreRefusedInUtf16WithoutAMarkInAnyScript) {
  for (const std::u16string_view line : {u"one\ntwo\n", u"Hi\n", u"Собака бежит.\n", u"Собака",
                                         u"नमस्ते\n", u"ਸਤਿਕਾਰ\n", u"สวัสดี\n", u"مرحبا\n"}) {
    for (const bool big_endian : {false, true}) {
      EXPECT_THAT(
          [&] { lines_of(utf16(line, big_endian)); },
          fails_with<UsageError>("f.txt", "UTF-16 without a byte-order mark", "--encoding"));
    }
  }
}

TEST(Lines, AreRefusedWithThePlaceAndTheCause) {
  std::string many;
  for (int i = 0; i < 300'000; ++i) many += "one\r";
  const std::vector<std::array<std::string, 3>> cases{
      {"eins\nf\xfcnf\n", "", "line 2 of f.txt is not valid UTF-8"},
      {"\xed\xa0\x80", "", "not valid UTF-8"},
      {"cut \xc3", "", "--encoding"},
      {utf16(u"\ufeffone", true) + "x", "", "line 1 is not valid UTF-16BE"},
      {utf16(u"\ufeffone\n\xd800two", false), "", "line 2 is not valid UTF-16LE"},
      {"one\n\x82\xa0\x82\n", "shift_jis", "line 2 is not valid shift_jis"},
      {utf16(u"one\ntwo\n", false), "utf-16", "does not have the byte order of utf-16"},
      {"one\rtwo", "", "line ends are CR alone"},
      {many.substr(0, 120) + "\n", "", "line ends are CR alone"},
      {many, "", "line ends are CR alone"}};
  for (const auto& each : cases) {
    EXPECT_THAT([&] { lines_of(each[0], 1 << 16, each[1]); },
                fails_with<UsageError>("f.txt", each[2]));
  }
}

void require_parallel(std::string_view first, std::string_view second) {
  std::array files{text::LineReader(in_steps(first), "a"), text::LineReader(in_steps(second), "b")};
  text::require_parallel(files);
}

TEST(Lines, MayBeBlankAfterTheLastIfTheSidesThenAgree) {
  EXPECT_NO_THROW(require_parallel("1\n2\n", "1\n2\n\n \r\n"));
  EXPECT_NO_THROW(require_parallel("1\n2\n\n\n", "1\n2\n\n"));
  EXPECT_NO_THROW(require_parallel("1\n\n", "1\n2\n\n\n"));
  EXPECT_NO_THROW(require_parallel("1\n2\n", "1\n\n"));
  const std::vector<std::array<std::string, 3>> cases{
      {"1\n2\n", "1\n2\n\n3\n", "b has 4 lines but a has 2"},
      {"1\n2\n", "1\n\n\n", "b has 3 lines but a has 2"},
      {"\n\n", "", "b has 0 lines but a has 2"}};
  for (const auto& each : cases) {
    EXPECT_THAT([&] { require_parallel(each[0], each[1]); }, fails_with<UsageError>(each[2]));
  }
}

TEST(Lines, AreNotCountedWithoutEnd) {
  for (const std::size_t length : {1, 1 << 12}) {
    std::string chunk(1 << 16, ' ');
    for (std::size_t end = length; end <= chunk.size(); end += length) chunk[end - 1] = '\n';
    std::array files{text::LineReader(in_steps("one\n"), "a"),
                     text::LineReader([&chunk] { return chunk; }, "b")};
    EXPECT_THAT([&] { text::require_parallel(files); },
                fails_with<UsageError>("b has at least", "lines but a has 1"));
  }
}

TEST(Lines, AreRefusedPastTheLimitWithoutBeingReadToTheEnd) {
  EXPECT_EQ(lines_of(std::string(text::max_line_bytes, 'a') + "\nb").size(), 2);
  std::size_t given = 0;
  const auto endless = [&given] {
    return std::string(given++ == 0 ? "a\n" : "") + std::string(1 << 16, 'b');
  };
  EXPECT_THAT([&] { text::LineReader(endless, "f.txt").read(5, SIZE_MAX); },
              fails_with<UsageError>("line 2 of f.txt is over the limit of 1,048,576 bytes"));
  EXPECT_LE(given, 18);
}

TEST(Lines, WithAnAbsurdPileOfAccentsAreLeftAsTheyAre) {
  std::string line = "a";
  for (int i = 0; i < 100'000; ++i) line += "\u0301\u0323";
  EXPECT_TRUE(text::clean(line) == line);
}

}  // namespace
}  // namespace lockstep::test

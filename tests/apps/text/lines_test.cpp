#include "apps/text/lines.hpp"

#include <zlib.h>

#include "apps/text/unicode.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

using namespace std::string_literals;
using Lines = std::vector<std::string>;

/// The bytes arrive `step` at a time, as they may from a pipe.
Lines lines_of(const std::string& bytes, std::size_t step = 1 << 16) {
  const auto chunks = [&bytes, step, at = std::size_t{0}]() mutable {
    return bytes.substr(std::min(bytes.size(), std::exchange(at, at + step)), step);
  };
  return text::LineReader(chunks, "f.txt").read(SIZE_MAX, SIZE_MAX);
}

std::string gzipped(std::string plain) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, plain.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(plain.data());
  stream.avail_in = static_cast<uInt>(plain.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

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
                    gzipped(plain),
                    gzipped(plain.substr(0, 3)) + gzipped("") + gzipped(plain.substr(3)),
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

TEST(Lines, OutlastTheBuffersOfGzip) {
  std::string plain;
  for (int i = 0; i < 40'000; ++i) plain += "the same line\n";
  EXPECT_EQ(lines_of(gzipped(plain)), Lines(40'000, "the same line"));
}

TEST(Lines, AreRefusedWithThePlaceAndTheLikelyCause) {
  const std::string packed = gzipped("one\ntwo\n");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"eins\nf\xfcnf\n", "line 2 of f.txt is not valid UTF-8, and looks like Latin-1"},
      {"\xef\xf0\xe8\xe2\xe5\xf2\n", "line 1 of f.txt is not valid UTF-8, and looks like a legacy"},
      {"\xed\xa0\x80", "not valid UTF-8"},
      {"cut \xc3", "not valid UTF-8"},
      {utf16(u"one\ntwo\n", false), "UTF-16 without a byte-order mark"},
      {utf16(u"\ufeffone", true) + "x", "ends inside a UTF-16 character"},
      {utf16(u"\ufeffone\n\xd800two", true), "line 2 is not valid UTF-16"},
      {"\xff\xfe\0\0a\0\0\0"s, "UTF-32"},
      {"\x28\xb5\x2f\xfd....", "zstd"},
      {packed.substr(0, packed.size() - 1), "gzip data is cut short"},
      {packed.substr(0, 12) + "x" + packed.substr(13), "its gzip data is"},
      {packed + "more", "gzip data is damaged"}};
  for (const auto& each : cases) {
    EXPECT_THAT([&] { lines_of(each.first); }, fails_with<UsageError>("f.txt", each.second));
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

// Properties of reading text, on seeded random files.

#include <gtest/gtest.h>

#include <random>

#include "apps/text/table.hpp"
#include "lockstep/error.hpp"
#include "tests/support/text_files.hpp"

namespace lockstep::test {
namespace {

using namespace std::string_literals;

class RandomText : public testing::Test {
 protected:
  /// It is clean.
  std::string sentence() {
    const std::array words{"a", "Bär", "собака", "猫", "😀", "\"", "\"\"", "\"so\"", "5\""};
    std::string line = words[random() % words.size()];
    while (random() % 4 != 0) line += std::string(" ") + words[random() % words.size()];
    return line;
  }

  /// Of up to 40 sentences, which it keeps in `lines`.
  std::string plain_file() {
    lines.resize(1 + random() % 40);
    std::string file;
    for (std::string& line : lines)
      file += (line = sentence()) + (random() % 2 == 0 ? "\n" : "\r\n");
    return file;
  }

  static std::vector<std::string> read(std::string_view file, std::size_t step) {
    return text::LineReader(in_steps(file, step), "f").read(SIZE_MAX, SIZE_MAX);
  }

  std::mt19937 random{1};
  std::vector<std::string> lines;
};

TEST_F(RandomText, IsTheSameInAnyStreamsAndChunks) {
  for (int round = 0; round < 100; ++round) {
    const std::string plain = plain_file();
    std::string file;
    for (std::size_t at = 0, size = 0; at < plain.size(); at += size) {
      size = random() % 500;
      file += packed(plain.substr(at, size), compressions[round % 4]);
    }
    EXPECT_EQ(read(plain, 1 + random() % 50), lines);
    EXPECT_EQ(read(file, 14 + random() % 50), lines);
  }
}

TEST_F(RandomText, IsRefusedOrUnchangedWithAFlippedBit) {
  // libarchive writes zstd without a checksum, so the last is from the zstd program.
  for (const std::string& half :
       {packed(plain_file(), "gzip"), packed(plain_file(), "bzip2"), packed(plain_file(), "xz"),
        "\x28\xb5\x2f\xfd\x04\x58\x21\x00\x00one\n\xdf\x16\x68\x09"s}) {
    const std::vector<std::string> whole = read(half + half, 1000);
    int refused = 0;
    for (int round = 0; round < 300; ++round) {
      std::string file = half + half;
      file[random() % file.size()] ^= static_cast<char>(1 << random() % 8);
      try {
        EXPECT_EQ(read(file, 1000), whole);
      } catch (const UsageError&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 200);
  }
}

TEST_F(RandomText, ComesBackFromAQuotedTable) {
  const auto field_of = [this](const std::string& line) {
    if (line.find('"') == std::string::npos && random() % 2 == 0) return line;
    std::string field = "\"";
    for (const char byte : line) {
      field += byte == ' ' ? " \t\n"[random() % 3] : byte;
      if (byte == '"') field += byte;
    }
    return field + '"';
  };
  std::vector<std::array<std::string, 2>> pairs(500);
  std::string file;
  for (auto& pair : pairs) {
    pair = {sentence(), sentence()};
    file += field_of(pair[1]) + "\t";
    file += field_of(sentence()) + "\t";
    file += field_of(pair[0]) + "\r\n";
  }
  text::TableReader reader({in_steps(file, 7), "f"}, {.fields = "3,1", .quoted = true});
  for (const auto& pair : pairs) ASSERT_EQ(reader.next(), pair);
  EXPECT_EQ(reader.next(), std::nullopt);
}

}  // namespace
}  // namespace lockstep::test

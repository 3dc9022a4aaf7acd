#include "apps/text/unpack.hpp"

#include "tests/support/helpers.hpp"
#include "tests/support/text_files.hpp"

namespace lockstep::test {
namespace {

using namespace std::string_literals;

std::string contents_of(std::string_view file, std::size_t step = text::chunk_bytes) {
  const text::Chunks chunks = text::unpacked(in_steps(file, step), "f");
  std::string all;
  for (std::string chunk; !(chunk = chunks()).empty();) all += chunk;
  return all;
}

std::string repeated(const std::string& part, std::size_t times) {
  std::string all;
  while (times-- > 0) all += part;
  return all;
}

class Compressed : public testing::TestWithParam<const char*> {
 protected:
  static std::string pack(std::string_view plain) { return packed(plain, GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(Text, Compressed, testing::ValuesIn(compressions),
                         [](const auto& each) { return std::string(each.param); });

TEST_P(Compressed, IsReadWholeFromAnyNumberOfStreams) {
  const std::string many = repeated("the same line\n", 20'000);
  EXPECT_EQ(contents_of(pack("")), "");
  for (const std::size_t step : {1, 1000}) {
    EXPECT_TRUE(contents_of(pack("") + pack("a") + pack("") + pack(many), step) == "a" + many);
  }
}

TEST_P(Compressed, IsRefusedWhereverItIsCut) {
  const std::string first = pack("one\ntwo\n");
  const std::string both = first + pack("three\n");
  for (std::size_t size = 14; size < both.size(); ++size) {
    if (size == first.size()) continue;
    EXPECT_THAT([&] { contents_of(both.substr(0, size)); },
                fails_with<UsageError>("cannot read f", GetParam(), "cut short"))
        << size;
  }
}

TEST_P(Compressed, IsRefusedWithOtherBytesAfterIt) {
  for (const std::size_t step : {1, 1000}) {
    EXPECT_THAT([&] { contents_of(pack("one\n") + "and then some plain text\n", step); },
                fails_with<UsageError>(GetParam(), " data is damaged"));
  }
}

TEST_P(Compressed, IsRefusedIfItIsPackedTwice) {
  for (const std::string inner : compressions) {
    EXPECT_THAT([&] { contents_of(pack(packed("one\n", inner))); },
                fails_with<UsageError>("packed twice, with " + inner + " and then " + GetParam()));
  }
}

TEST_P(Compressed, IsRefusedAsSoonAsItExpandsPastTheLimit) {
  const std::string bomb = repeated(pack(std::string(1 << 20, '\n')), 1000);
  const text::Chunks chunks = text::unpacked(in_steps(bomb), "f");
  std::size_t lines = 0;
  const auto read = [&] {
    while (const std::size_t more = chunks().size()) lines += more;
  };
  EXPECT_THAT(read, fails_with<UsageError>("past the limit of 500 times its size"));
  const std::size_t limit = GetParam() == "bzip2"s ? 2 << 20 : 4 << 20;
  EXPECT_THAT(lines, testing::AllOf(testing::Gt(limit - 100'000), testing::Le(limit)));
}

TEST(Unpacking, PassesLargeTextThatIsOnlyRepetitive) {
  const std::string part = repeated("A man in a blue shirt stands on a ladder.\n", 25'000);
  const std::string file = repeated(packed(part, "gzip"), 70);
  EXPECT_EQ(contents_of(file).size(), 70 * part.size());
  EXPECT_GT(70 * part.size(), text::freely_unpacked_bytes);
}

TEST(Unpacking, SkipsTheFramesThatPzstdAdds) {
  const std::string skippable = "\x50\x2a\x4d\x18\4\0\0\0size"s;
  EXPECT_EQ(contents_of(skippable + packed("a", "zstd") + skippable + packed("b", "zstd")), "ab");
}

TEST(Unpacking, RefusesAZstdWindowOfTwoGigabytes) {
  EXPECT_THAT([] { contents_of("\x28\xb5\x2f\xfd\0\xa8\x09\0\0a"s); },
              fails_with<UsageError>("its zstd data needs too much memory"));
}

}  // namespace
}  // namespace lockstep::test

#include "tests/support/property.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using Numbers = std::vector<std::size_t>;

Batch one_byte_each(std::span<const std::size_t> samples) { return Batch(samples.size()); }

std::vector<Numbers> epoch_of(SampleBatches& data, std::int64_t epoch) {
  std::vector<Numbers> all;
  for (std::int64_t index = 0; index < data.batch_count(epoch); ++index) {
    const std::span samples = data.samples(epoch, index);
    all.emplace_back(samples.begin(), samples.end());
  }
  return all;
}

TEST(FixedSizeBatches, KeepOrDropTheShortOne) {
  FixedSizeBatches kept(5, one_byte_each, {.batch_size = 2, .seed = std::nullopt});
  FixedSizeBatches dropped(5, one_byte_each,
                           {.batch_size = 2, .seed = std::nullopt, .drop_last = true});
  EXPECT_EQ(epoch_of(kept, 1), (std::vector<Numbers>{{0, 1}, {2, 3}, {4}}));
  EXPECT_EQ(epoch_of(dropped, 2), (std::vector<Numbers>{{0, 1}, {2, 3}}));
  EXPECT_EQ(updates_in_epochs(kept, 3, 2), 6);
  EXPECT_THAT([&] { std::ignore = kept.batch(1, 3); }, fails_with<UsageError>("no batch 3"));
  EXPECT_THAT([] { FixedSizeBatches(0, one_byte_each); }, fails_with<UsageError>("no samples"));
  EXPECT_THAT([] { FixedSizeBatches(5, one_byte_each, {.drop_last = true}); },
              fails_with<UsageError>("5 samples make no batch of 32"));
}

TEST(FixedSizeBatches, DependOnTheSeedAndTheEpochAlone) {
  FixedSizeBatches first(50, one_byte_each, {.batch_size = 7});
  FixedSizeBatches again(50, one_byte_each, {.batch_size = 7});
  FixedSizeBatches other(50, one_byte_each, {.batch_size = 7, .seed = 2});
  EXPECT_NE(epoch_of(first, 1), epoch_of(first, 2));
  EXPECT_EQ(epoch_of(first, 2), epoch_of(again, 2));
  EXPECT_NE(epoch_of(first, 2), epoch_of(other, 2));
}

TEST(TokenCountBatches, HoldEachSampleOnceWithinTheLimit) {
  expect_property([](const std::vector<std::pair<std::uint8_t, std::uint8_t>>& sizes, bool padded) {
    RC_PRE(!sizes.empty());
    constexpr std::size_t limit = 200;
    const auto lengths = [&](std::size_t i) { return Lengths{sizes[i].first, sizes[i].second}; };
    TokenBatches data(sizes.size(), lengths, one_byte_each,
                      {.max_tokens = limit, .padded = padded});
    Numbers seen(sizes.size());
    for (const Numbers& batch : epoch_of(data, 1)) {
      for (const auto side : {&Lengths::source, &Lengths::target}) {
        std::size_t tokens = 0;
        for (const std::size_t sample : batch) {
          const std::size_t length = lengths(sample).*side;
          tokens = padded ? std::max(tokens, length * batch.size()) : tokens + length;
        }
        RC_ASSERT(tokens <= limit || batch.size() == 1);
      }
      for (const std::size_t sample : batch) ++seen[sample];
    }
    RC_ASSERT(seen == Numbers(sizes.size(), 1));
  });
}

TEST(TokenCountBatches, PutLikeLengthsTogetherInAShuffledOrder) {
  const auto lengths = [](std::size_t i) { return Lengths{i % 2 == 0 ? 2U : 10U}; };
  TokenBatches data(200, lengths, one_byte_each, {.max_tokens = 20});
  std::vector<std::size_t> sizes;
  for (const Numbers& batch : epoch_of(data, 1)) sizes.push_back(batch.size());
  EXPECT_EQ(sizes.size(), 100 / 10 + 100 / 2);
  EXPECT_FALSE(std::ranges::is_sorted(sizes, std::greater()));
  EXPECT_FALSE(std::ranges::is_permutation(epoch_of(data, 1), epoch_of(data, 2)));
}

TEST(TokenCountBatches, KnowTheirLargestByBothSides) {
  const std::vector<Lengths> all{{9, 1}, {4, 4}, {4, 4}, {1, 9}};
  TokenBatches data(all.size(), [&](std::size_t i) { return all[i]; }, one_byte_each,
                    {.max_tokens = 9, .seed = std::nullopt, .padded = false});
  ASSERT_EQ(epoch_of(data, 1), (std::vector<Numbers>{{0}, {1, 2}, {3}}));
  EXPECT_EQ(data.largest_batch(), data.batch(1, 1));
}

TEST(SampleBatches, AreBuiltAnUpdateAheadAndMustBeTheSameOnResuming) {
  const TemporaryDirectory folder;
  int built = 0;
  const Collate collate = [&](std::span<const std::size_t> samples) -> Batch {
    ++built;
    return Samples{samples.front()};
  };
  Script script;
  script.after[1] = [&] { EXPECT_EQ(built, 4); };
  Coordinator replicas = start({.replicas = 1});
  const auto train = [&](std::size_t batch_size) {
    FixedSizeBatches data(40, collate, {batch_size});
    Trainer(replicas, data,
            {.directory = folder / "a",
             .batches_per_update = 2,
             .max_updates = 3,
             .callbacks = {&script}})
        .run();
  };
  train(4);
  EXPECT_EQ(built, 6);
  EXPECT_THAT([&] { train(5); }, fails_with<UsageError>("at most 4 a batch", "at most 5 a batch"));
}

}  // namespace
}  // namespace lockstep::test

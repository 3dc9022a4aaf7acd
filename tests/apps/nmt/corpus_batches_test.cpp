#include "apps/nmt/data/corpus_batches.hpp"

#include <array>
#include <numeric>
#include <sstream>

#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

constexpr int pairs = 500;
constexpr int max_tokens = 64;

/// Every token of pair i is i, counted from `first`.
nmt::Corpus numbered_corpus(nmt::Token first = 0) {
  std::ostringstream out;
  nmt::CorpusWriter writer(out, 0);
  for (nmt::Token i = first; i < first + pairs; ++i) {
    writer.add({nmt::Tokens(i * 7 % 30 + 1, i), nmt::Tokens(i * 11 % max_tokens + 1, i)});
  }
  writer.finish({});
  const auto bytes = std::make_shared<std::string>(out.str());
  return nmt::Corpus::parse(bytes_of(*bytes), bytes, 0, first + pairs).value();
}

std::vector<nmt::Token> tokens_of(const HostTensor& side) {
  if (side.dtype == DType::i16) {
    const auto* first = reinterpret_cast<const std::int16_t*>(side.data.data());
    return {first, first + side.shape[0]};
  }
  const std::span wide = side.values<nmt::Token>();
  return {wide.begin(), wide.end()};
}

std::vector<std::int64_t> pairs_in(TensorMap batch, const std::string& side) {
  const std::vector<nmt::Token> all = tokens_of(batch[side]);
  const std::span tokens = all;
  EXPECT_LE(tokens.size(), max_tokens);
  std::vector<std::int64_t> numbers;
  std::size_t offset = 0;
  for (const std::int64_t length : batch[side + "_lengths"].values<std::int64_t>()) {
    numbers.push_back(tokens[offset]);
    EXPECT_EQ(std::ranges::count(tokens.subspan(offset, length), numbers.back()), length);
    offset += length;
  }
  return numbers;
}

std::vector<std::int64_t> order_of(nmt::CorpusBatches& batches, std::int64_t epoch) {
  std::vector<std::int64_t> order;
  for (std::int64_t index = 0; index < batches.batch_count(epoch); ++index) {
    const TensorMap batch = from_safetensors(batches.batch(epoch, index));
    const std::vector<std::int64_t> numbers = pairs_in(batch, "source");
    EXPECT_EQ(numbers, pairs_in(batch, "target"));
    order.insert(order.end(), numbers.begin(), numbers.end());
  }
  return order;
}

TEST(CorpusBatches, HoldEachPairOnceAnEpochWithinTheLimit) {
  const std::array corpus{numbered_corpus()};
  std::vector<std::int64_t> all(pairs);
  std::iota(all.begin(), all.end(), 0);
  nmt::CorpusBatches shuffled(corpus, {max_tokens, 1});
  for (const int epoch : {1, 2, 3})
    EXPECT_TRUE(std::ranges::is_permutation(order_of(shuffled, epoch), all));
  nmt::CorpusBatches in_order(corpus, {max_tokens, std::nullopt});
  EXPECT_EQ(order_of(in_order, 1), all);
}

TEST(CorpusBatches, TakeSixteenBitsForATokenUnlessOneNeedsMore) {
  constexpr nmt::Token first = (1 << 15) - pairs / 2;
  const std::array corpus{numbered_corpus(first)};
  std::vector<std::int64_t> all(pairs);
  std::iota(all.begin(), all.end(), first);
  nmt::CorpusBatches in_order(corpus, {max_tokens, std::nullopt});
  EXPECT_EQ(order_of(in_order, 1), all);
  EXPECT_EQ(from_safetensors(in_order.batch(1, 0)).at("source").dtype, DType::i16);
}

TEST(CorpusBatches, TakeEachCorpusAsOftenAsItsWeightSays) {
  const std::array corpora{numbered_corpus(), numbered_corpus(pairs)};
  nmt::CorpusBatches batches(corpora, {max_tokens, 1, {{{2.5, 0.25}}}});
  std::vector<int> seen(2 * std::size_t{pairs});
  for (const int epoch : {3, 1, 4, 2}) {
    std::vector<int> quarters(8);
    for (const std::int64_t pair : order_of(batches, epoch)) {
      ++seen.at(pair);
      ++quarters.at(pair / (pairs / 4));
    }
    // A part of a corpus is drawn from all over it.
    for (const int i : {0, 1, 2, 3}) {
      EXPECT_NEAR(quarters[i], 2.5 * pairs / 4, 4);
      EXPECT_NEAR(quarters[4 + i], 0.25 * pairs / 4, 4);
    }
  }
  EXPECT_EQ(std::ranges::count(std::span(seen).first(pairs), 10), pairs);
  EXPECT_EQ(std::ranges::count(std::span(seen).last(pairs), 1), pairs);
}

TEST(CorpusBatches, TakeEachEpochFromItsStageInAnyOrderOfAsking) {
  const std::array corpora{numbered_corpus(), numbered_corpus(pairs)};
  nmt::CorpusBatches batches(corpora, {max_tokens, 1, {{{0, 1}, 2}, {{2, 0.5}, 1}, {{1, 0}, 1}}});
  for (const auto& [epoch, first, second] : {std::tuple(3, 2 * pairs, pairs / 2),
                                             {1, 0, pairs},
                                             {9, pairs, 0},
                                             {2, 0, pairs},
                                             {4, pairs, 0}}) {
    const std::vector<std::int64_t> order = order_of(batches, epoch);
    EXPECT_EQ(std::ranges::count_if(order, [](std::int64_t pair) { return pair < pairs; }), first);
    EXPECT_EQ(std::ssize(order), first + second);
  }
}

TEST(CorpusBatches, KnowTheirLargest) {
  const std::array corpus{numbered_corpus()};
  nmt::CorpusBatches batches(corpus, {max_tokens, 1});
  const auto tokens_in = [](const Batch& batch) {
    TensorMap tensors = from_safetensors(batch);
    return tensors["source"].shape[0] + tensors["target"].shape[0];
  };
  std::int64_t most = 0;
  for (std::int64_t i = 0; i < batches.batch_count(1); ++i)
    most = std::max(most, tokens_in(batches.batch(1, i)));
  EXPECT_EQ(tokens_in(nmt::CorpusBatches(corpus, {max_tokens, 1}).largest_batch().value()), most);
}

TEST(CorpusBatches, DependOnTheSeedAndTheEpochAlone) {
  const std::array corpus{numbered_corpus()};
  nmt::CorpusBatches first(corpus, {max_tokens, 1});
  nmt::CorpusBatches again(corpus, {max_tokens, 1});
  nmt::CorpusBatches other(corpus, {max_tokens, 2});
  EXPECT_NE(order_of(first, 1), order_of(first, 2));
  EXPECT_EQ(order_of(first, 2), order_of(again, 2));
  EXPECT_NE(order_of(first, 2), order_of(other, 2));
}

}  // namespace
}  // namespace lockstep::test

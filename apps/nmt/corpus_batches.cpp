#include "apps/nmt/corpus_batches.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "apps/nmt/jobs.hpp"

namespace lockstep::nmt {
namespace {

/// Steps of this size, around a ring of `size`, reach every place once. Near the golden ratio, any
/// run of them is spread evenly, which matters if the corpus is sorted.
std::size_t spreading_stride(std::size_t size) {
  auto stride = static_cast<std::size_t>(static_cast<double>(size) / std::numbers::phi);
  while (std::gcd(stride, size) != 1) ++stride;
  return stride;
}

}  // namespace

std::size_t WeightedCorpus::pairs_an_epoch() const {
  return std::max(std::llround(weight * static_cast<double>(corpus.size())), 1LL);
}

CorpusBatches::CorpusBatches(std::span<const WeightedCorpus> corpora, std::size_t max_tokens,
                             std::optional<std::uint64_t> seed)
    : shares_(shares_of(corpora)),
      samples_(shares_.back().first + shares_.back().count,
               std::bind_front(&CorpusBatches::lengths_of, this),
               std::bind_front(&CorpusBatches::collate, this),
               {.max_tokens = max_tokens, .seed = seed, .padded = false}) {}

std::int64_t CorpusBatches::batch_count(std::int64_t epoch) {
  return samples_.batch_count(epoch_ = epoch);
}

Batch CorpusBatches::batch(std::int64_t epoch, std::int64_t index) {
  return samples_.batch(epoch_ = epoch, index);
}

std::optional<Batch> CorpusBatches::largest_batch() {
  epoch_ = 1;
  return samples_.largest_batch();
}

std::vector<CorpusBatches::Share> CorpusBatches::shares_of(
    std::span<const WeightedCorpus> corpora) {
  std::vector<Share> shares;
  std::size_t first = 0;
  for (const WeightedCorpus& each : corpora) {
    const std::size_t size = each.corpus.size();
    const std::size_t count = each.pairs_an_epoch();
    shares.push_back({&each.corpus, first, count, count % size == 0 ? 1 : spreading_stride(size)});
    first += count;
  }
  return shares;
}

/// Each epoch goes on around a corpus from where the one before has stopped.
Corpus::Pair CorpusBatches::pair_of(std::size_t sample) const {
  const auto& [corpus, first, count, stride] =
      *std::prev(std::ranges::upper_bound(shares_, sample, {}, &Share::first));
  const std::size_t step = ((epoch_ - 1) * count + sample - first) % corpus->size();
  return (*corpus)[step * stride % corpus->size()];
}

Lengths CorpusBatches::lengths_of(std::size_t sample) const {
  const auto [source, target] = pair_of(sample);
  return {source.size(), target.size()};
}

Batch CorpusBatches::collate(std::span<const std::size_t> samples) const {
  std::vector<Corpus::Pair> pairs;
  pairs.reserve(samples.size());
  for (const std::size_t sample : samples) pairs.push_back(pair_of(sample));
  return pack_pairs(pairs);
}

}  // namespace lockstep::nmt

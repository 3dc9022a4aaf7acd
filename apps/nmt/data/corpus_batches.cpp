#include "apps/nmt/data/corpus_batches.hpp"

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

std::size_t Stage::pairs_an_epoch(const Corpus& corpus, double weight) {
  return weight == 0 ? 0 : std::max(std::llround(weight * static_cast<double>(corpus.size())), 1LL);
}

CorpusBatches::CorpusBatches(std::span<const Corpus> corpora, Batching options)
    : corpora_(corpora), options_(std::move(options)) {
  if (options_.stages.empty()) options_.stages = {{std::vector(corpora.size(), 1.0)}};
}

std::int64_t CorpusBatches::batch_count(std::int64_t epoch) {
  return samples_of(epoch).batch_count(epoch);
}

Batch CorpusBatches::batch(std::int64_t epoch, std::int64_t index) {
  return samples_of(epoch).batch(epoch, index);
}

std::optional<Batch> CorpusBatches::largest_batch() { return samples_of(1).largest_batch(); }

TokenBatches& CorpusBatches::samples_of(std::int64_t epoch) {
  const Stage* stage = options_.stages.data();
  for (std::int64_t left = epoch; stage != &options_.stages.back() && left > stage->epochs;) {
    left -= stage++->epochs;
  }
  if (stage != stage_ || !samples_) begin(*stage);
  epoch_ = epoch;
  return samples_.value();
}

void CorpusBatches::begin(const Stage& stage) {
  stage_ = &stage;
  epoch_ = 1;  // So that the room does not depend on which of its epochs is asked for first.
  shares_.clear();
  std::size_t first = 0;
  for (std::size_t i = 0; i < corpora_.size(); ++i) {
    const std::size_t size = corpora_[i].size();
    const std::size_t count = Stage::pairs_an_epoch(corpora_[i], stage.weights.at(i));
    if (count == 0) continue;
    shares_.push_back({&corpora_[i], first, count, count % size == 0 ? 1 : spreading_stride(size)});
    first += count;
  }
  samples_.emplace(first, std::bind_front(&CorpusBatches::lengths_of, this),
                   std::bind_front(&CorpusBatches::collate, this),
                   TokenCount{room_before_augmenting(), options_.seed, /*padded=*/false});
}

/// To vary a whole epoch before it is cut would hold the run up. So the plain pairs are cut, with
/// room for as much as a sample of them grows, and a quarter more for the batches that grow more.
std::size_t CorpusBatches::room_before_augmenting() const {
  if (options_.augmenter == nullptr) return options_.max_tokens;
  constexpr std::size_t trials = 4096;
  const std::size_t samples = shares_.back().first + shares_.back().count;
  Lengths plain;
  Lengths varied;
  for (std::size_t i = 0; i < trials; ++i) {
    const Corpus::Pair pair = pair_of(i * samples / trials);
    const auto [source, target] =
        options_.augmenter->vary(pair, augmentation_key(0).child(i)).sides;
    plain = {plain.source + pair.source.size(), plain.target + pair.target.size()};
    varied = {varied.source + source.size(), varied.target + target.size()};
  }
  const std::size_t before = std::max(plain.source, plain.target);
  const std::size_t growth = std::max({varied.source, varied.target, before}) - before;
  return std::max<std::size_t>(options_.max_tokens * before / (before + growth + growth / 4), 1);
}

/// The orders take this purpose's children from 1 on.
RandomKey CorpusBatches::augmentation_key(std::int64_t epoch) const {
  return random_key(options_.seed.value_or(0), Purpose::data).child(0).child(epoch);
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
  if (options_.augmenter == nullptr) return pack_pairs(pairs);
  const std::vector<Augmenter::Varied> varied = options_.augmenter->vary_batch(
      pairs, augmentation_key(epoch_).child(samples.front()), options_.max_tokens);
  pairs.resize(varied.size());
  std::ranges::transform(varied, pairs.begin(), &Augmenter::Varied::view);
  return pack_pairs(pairs);
}

}  // namespace lockstep::nmt

#include "lockstep/data.hpp"

#include <algorithm>
#include <numeric>

#include "src/support/require.hpp"

namespace lockstep {
namespace {

/// Fisher and Yates. `std::shuffle` gives another order with each standard library.
template <class T>
void shuffle(std::vector<T>& items, RandomKey key) {
  for (std::size_t i = items.size(); i > 1; --i) {
    std::swap(items[i - 1], items[key.child(i).bits % i]);
  }
}

/// The tokens on each side of a batch, as it grows.
class TokenTally {
 public:
  explicit TokenTally(bool padded) : padded_(padded) {}

  void add(Lengths sample) {
    ++samples_;
    sum_ = {sum_.source + sample.source, sum_.target + sample.target};
    longest_ = {std::max(longest_.source, sample.source), std::max(longest_.target, sample.target)};
  }

  [[nodiscard]] Lengths tokens() const {
    return padded_ ? Lengths{samples_ * longest_.source, samples_ * longest_.target} : sum_;
  }

 private:
  bool padded_;
  std::size_t samples_ = 0;
  Lengths sum_;
  Lengths longest_;
};

std::size_t longer_side(Lengths lengths) { return std::max(lengths.source, lengths.target); }

}  // namespace

std::int64_t updates_in_epochs(DataSource& data, std::int64_t epochs, int batches_per_update) {
  require_at_least("batches_per_update", batches_per_update, 1);
  std::int64_t updates = 0;
  for (std::int64_t epoch = 1; epoch <= epochs; ++epoch) {
    updates += (data.batch_count(epoch) + batches_per_update - 1) / batches_per_update;
  }
  return updates;
}

SampleBatches::SampleBatches(std::size_t samples, Collate collate,
                             std::optional<std::uint64_t> seed)
    : collate_(std::move(collate)), seed_(seed), order_(samples) {
  require(samples > 0, "there are no samples to make batches of");
  require(collate_ != nullptr, "the function that makes a batch is empty");
}

std::int64_t SampleBatches::batch_count(std::int64_t epoch) { return std::ssize(plan(epoch)); }

Batch SampleBatches::batch(std::int64_t epoch, std::int64_t index) {
  return collate_(samples(epoch, index));
}

std::span<const std::size_t> SampleBatches::samples(std::int64_t epoch, std::int64_t index) {
  require(index >= 0 && index < batch_count(epoch), "epoch {} has no batch {}", epoch, index);
  return cuts_[index];
}

/// Checkpoints hold the descriptions of this file as they are, so none may change.
std::string SampleBatches::describe_order() const {
  return fmt::format("{} samples {}", order_.size(),
                     seed_ ? fmt::format("with seed {}", *seed_) : "in order");
}

const SampleBatches::Cuts& SampleBatches::plan(std::int64_t epoch) {
  if (epoch == planned_epoch_) return cuts_;
  planned_epoch_.reset();
  std::iota(order_.begin(), order_.end(), 0);
  std::optional<RandomKey> key;
  if (seed_) {
    key = random_key(*seed_, Purpose::data).child(epoch);
    shuffle(order_, *key);
    key = key->child(0);  // The shuffle has not drawn this one.
  }
  cuts_ = cut(order_, key);
  planned_epoch_ = epoch;
  return cuts_;
}

FixedSizeBatches::FixedSizeBatches(std::size_t samples, Collate collate, FixedSize options)
    : SampleBatches(samples, std::move(collate), options.seed), options_(options) {
  require_at_least("batch_size", options.batch_size, 1);
  require(!options.drop_last || samples >= options.batch_size,
          "with drop_last, {} samples make no batch of {}", samples, options.batch_size);
}

std::string FixedSizeBatches::description() const {
  return fmt::format("{}, {} {} a batch", describe_order(),
                     options_.drop_last ? "exactly" : "at most", options_.batch_size);
}

SampleBatches::Cuts FixedSizeBatches::cut(std::span<std::size_t> order,
                                          std::optional<RandomKey> /*key*/) const {
  Cuts cuts;
  while (order.size() >= options_.batch_size) {
    cuts.emplace_back(order.first(options_.batch_size));
    order = order.subspan(options_.batch_size);
  }
  if (!order.empty() && !options_.drop_last) cuts.emplace_back(order);
  return cuts;
}

TokenBatches::TokenBatches(std::size_t samples, std::function<Lengths(std::size_t)> lengths,
                           Collate collate, TokenCount options)
    : SampleBatches(samples, std::move(collate), options.seed),
      lengths_(std::move(lengths)),
      options_(options) {
  require(lengths_ != nullptr, "the function that gives a sample's lengths is empty");
  require_at_least("max_tokens", options.max_tokens, 1);
}

std::optional<Batch> TokenBatches::largest_batch() {
  std::int64_t largest = 0;
  std::size_t most = 0;
  for (std::int64_t index = 0; index < batch_count(1); ++index) {
    TokenTally tally(options_.padded);
    for (const std::size_t sample : samples(1, index)) tally.add(lengths_(sample));
    const auto [source, target] = tally.tokens();
    if (source + target <= most) continue;
    largest = index;
    most = source + target;
  }
  return batch(1, largest);
}

std::string TokenBatches::description() const {
  return fmt::format("{}, at most {} {}tokens a batch", describe_order(), options_.max_tokens,
                     options_.padded ? "padded " : "");
}

SampleBatches::Cuts TokenBatches::cut(std::span<std::size_t> order,
                                      std::optional<RandomKey> key) const {
  if (options_.padded) {
    // Samples of equal length stay in their shuffled order, so each epoch has other batches.
    std::ranges::stable_sort(order, {}, [this](std::size_t sample) {
      const Lengths lengths = lengths_(sample);
      return std::pair(longer_side(lengths), lengths.source + lengths.target);
    });
  }
  Cuts cuts;
  TokenTally tally(options_.padded);
  std::size_t begin = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    const Lengths lengths = lengths_(order[i]);
    tally.add(lengths);
    if (i == begin || longer_side(tally.tokens()) <= options_.max_tokens) continue;
    cuts.emplace_back(order.subspan(begin, i - begin));
    begin = i;
    tally = TokenTally(options_.padded);
    tally.add(lengths);
  }
  cuts.emplace_back(order.subspan(begin));
  if (options_.padded && key) shuffle(cuts, *key);
  return cuts;
}

}  // namespace lockstep

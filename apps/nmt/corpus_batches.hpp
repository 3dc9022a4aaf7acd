#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "apps/nmt/corpus.hpp"
#include "lockstep/data.hpp"

namespace lockstep::nmt {

/// An epoch takes each pair `weight` times. What a fraction leaves out comes in later epochs.
struct WeightedCorpus {
  [[nodiscard]] std::size_t pairs_an_epoch() const;

  Corpus corpus;
  double weight = 1;
};

/// Mixes the corpora, and cuts each epoch into batches of `pack_pairs`, with at most `max_tokens`
/// on either side.
///
/// Nothing is padded, so nothing is gained by sorting on length. Batches are drawn at random
/// instead, which makes each a fair sample, and all of nearly the same cost.
class CorpusBatches final : public DataSource {
 public:
  /// With no seed, every epoch has the order of the corpora. They must outlive this object.
  CorpusBatches(std::span<const WeightedCorpus> corpora, std::size_t max_tokens,
                std::optional<std::uint64_t> seed);
  CorpusBatches(const CorpusBatches&) = delete;
  CorpusBatches& operator=(const CorpusBatches&) = delete;

  [[nodiscard]] std::int64_t batch_count(std::int64_t epoch) override;
  [[nodiscard]] Batch batch(std::int64_t epoch, std::int64_t index) override;
  [[nodiscard]] std::optional<Batch> largest_batch() override;

 private:
  /// A corpus's stretch of an epoch's samples.
  struct Share {
    const Corpus* corpus;
    std::size_t first;
    std::size_t count;
    std::size_t stride;
  };

  static std::vector<Share> shares_of(std::span<const WeightedCorpus> corpora);
  [[nodiscard]] Corpus::Pair pair_of(std::size_t sample) const;
  [[nodiscard]] Lengths lengths_of(std::size_t sample) const;
  [[nodiscard]] Batch collate(std::span<const std::size_t> samples) const;

  std::vector<Share> shares_;
  std::int64_t epoch_ = 1;  ///< The one that `samples_` is being asked about.
  lockstep::TokenBatches samples_;
};

}  // namespace lockstep::nmt

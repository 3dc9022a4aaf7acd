#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "apps/nmt/data/augmenter.hpp"
#include "apps/nmt/data/corpus.hpp"
#include "lockstep/data.hpp"

namespace lockstep::nmt {

/// Some epochs with one mixture of the corpora.
struct Stage {
  /// An epoch takes each pair of a corpus `weight` times. What a fraction leaves out comes in later
  /// epochs.
  static std::size_t pairs_an_epoch(const Corpus& corpus, double weight);

  std::vector<double> weights;  ///< One for each corpus. They must not all be 0.
  std::int64_t epochs = 0;      ///< The last stage goes on for ever, whatever this says.
};

struct Batching {
  std::size_t max_tokens = 1024;  ///< On either side of a batch.
  /// With none, every epoch has the order of the corpora.
  std::optional<std::uint64_t> seed{};
  std::vector<Stage> stages{};                   ///< With none, each corpus has a weight of 1.
  std::shared_ptr<const Augmenter> augmenter{};  ///< May be null.
};

/// Mixes the corpora, and cuts each epoch into batches of `pack_pairs`.
///
/// Nothing is padded, so nothing is gained by sorting on length. Batches are drawn at random
/// instead, which makes each a fair sample, and all of nearly the same cost.
class CorpusBatches final : public DataSource {
 public:
  /// The corpora must outlive this object.
  CorpusBatches(std::span<const Corpus> corpora, Batching options);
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

  TokenBatches& samples_of(std::int64_t epoch);
  void begin(const Stage& stage);
  [[nodiscard]] std::size_t room_before_augmenting() const;
  [[nodiscard]] Corpus::Pair pair_of(std::size_t sample) const;
  [[nodiscard]] Lengths lengths_of(std::size_t sample) const;
  [[nodiscard]] Batch collate(std::span<const std::size_t> samples) const;
  [[nodiscard]] RandomKey augmentation_key(std::int64_t epoch) const;

  std::span<const Corpus> corpora_;
  Batching options_;

  // These are of the epoch that was last asked about.
  std::int64_t epoch_ = 1;
  const Stage* stage_ = nullptr;
  std::vector<Share> shares_;
  std::optional<TokenBatches> samples_;
};

}  // namespace lockstep::nmt

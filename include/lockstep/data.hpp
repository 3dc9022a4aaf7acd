#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/model.hpp"

namespace lockstep {

/// The batches of each epoch, counted from 1. Its functions must give the same answer whenever
/// they are asked, which is what lets a run resume from its position alone. A `Trainer` asks for an
/// update's batches while the replicas compute the update before.
class DataSource {
 public:
  virtual ~DataSource() = default;
  [[nodiscard]] virtual std::int64_t batch_count(std::int64_t epoch) = 0;
  [[nodiscard]] virtual Batch batch(std::int64_t epoch, std::int64_t index) = 0;

  /// The batch that needs the most memory, if that is known. The trainer tries it first, so that a
  /// run which does not fit fails at once.
  [[nodiscard]] virtual std::optional<Batch> largest_batch() { return std::nullopt; }

  /// Checkpoints record it, unless it is empty, and resuming with another one is refused. So it
  /// is an identity that never changes its spelling, and no message.
  [[nodiscard]] virtual std::string description() const { return {}; }

  /// If true, an update's batches reach the replicas before the update ahead of it begins. That
  /// suits batches which only name their samples, for `Model::prepare` to load in the background.
  [[nodiscard]] virtual bool sends_early() const { return false; }
};

/// The updates of the first `epochs`, to give a warm-up or a schedule's length in epochs.
std::int64_t updates_in_epochs(DataSource& data, std::int64_t epochs, int batches_per_update);

/// Makes a batch of the samples with these numbers.
using Collate = std::function<Batch(std::span<const std::size_t> samples)>;

/// Batches of samples that are numbered from 0. Each epoch has another order, which follows from
/// their own seed alone, not the coordinator's. That seed is 1 by default. If it is
/// `std::nullopt`, as for validation, every epoch has the order of the numbers.
class SampleBatches : public DataSource {
 public:
  [[nodiscard]] std::int64_t batch_count(std::int64_t epoch) final;
  [[nodiscard]] Batch batch(std::int64_t epoch, std::int64_t index) final;

  /// The numbers in one batch. The view lasts until another epoch is asked for.
  [[nodiscard]] std::span<const std::size_t> samples(std::int64_t epoch, std::int64_t index);

 protected:
  using Cuts = std::vector<std::span<const std::size_t>>;

  /// Throws `UsageError` if there are no samples.
  SampleBatches(std::size_t samples, Collate collate, std::optional<std::uint64_t> seed);
  SampleBatches(SampleBatches&&) = default;

  /// Cuts an epoch's order, which it may change, into batches. `key` is none if the seed is.
  [[nodiscard]] virtual Cuts cut(std::span<std::size_t> order,
                                 std::optional<RandomKey> key) const = 0;

  [[nodiscard]] std::string describe_order() const;

 private:
  const Cuts& plan(std::int64_t epoch);

  Collate collate_;
  std::optional<std::uint64_t> seed_;
  std::optional<std::int64_t> planned_epoch_;
  std::vector<std::size_t> order_;
  Cuts cuts_;
};

struct FixedSize {
  std::size_t batch_size = 32;
  std::optional<std::uint64_t> seed = 1;
  bool drop_last = false;  ///< Whether to leave out an epoch's last batch if it is short.
};

/// The same number of samples in each batch.
class FixedSizeBatches : public SampleBatches {
 public:
  /// Throws `UsageError` if that would give no batch.
  FixedSizeBatches(std::size_t samples, Collate collate, FixedSize options = {});

  [[nodiscard]] std::string description() const override;

 private:
  [[nodiscard]] Cuts cut(std::span<std::size_t> order, std::optional<RandomKey> key) const final;

  FixedSize options_;
};

/// A sample's tokens on each side. A sample with one side leaves the other at 0.
struct Lengths {
  std::size_t source = 0;
  std::size_t target = 0;
};

struct TokenCount {
  std::size_t max_tokens = 4096;  ///< On either side. A longer sample gets a batch of its own.
  std::optional<std::uint64_t> seed = 1;
  /// Whether padding to the longest sample counts. If so, samples of like length go together. If
  /// not, each batch is a fair sample.
  bool padded = true;
};

/// As many samples in each batch as a number of tokens allows.
class TokenBatches : public SampleBatches {
 public:
  TokenBatches(std::size_t samples, std::function<Lengths(std::size_t sample)> lengths,
               Collate collate, TokenCount options = {});

  /// The one with the most tokens in the first epoch. All epochs fill theirs to the same limit.
  [[nodiscard]] std::optional<Batch> largest_batch() override;
  [[nodiscard]] std::string description() const override;

 private:
  [[nodiscard]] Cuts cut(std::span<std::size_t> order, std::optional<RandomKey> key) const final;

  std::function<Lengths(std::size_t)> lengths_;
  TokenCount options_;
};

}  // namespace lockstep

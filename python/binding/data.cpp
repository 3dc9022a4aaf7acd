// Batches that only name their samples. The replicas load those.

#include <memory>

#include "python/binding/parts.hpp"

namespace lockstep::python {
namespace {

using namespace nb::literals;

/// Makes a batch of the samples' numbers, and of the key that their random changes come from.
using Encode = std::function<Batch(std::vector<std::size_t> samples, std::uint64_t key)>;

struct Naming {
  Encode encode;
  RandomKey key;
  bool early = false;
};

class NamedBatches final : public DataSource {
 public:
  NamedBatches(Naming naming, const std::function<std::unique_ptr<SampleBatches>(Collate)>& order)
      : naming_(std::move(naming)), order_(order([this](std::span<const std::size_t> samples) {
          return name(samples, naming_.key);
        })) {}

  std::int64_t batch_count(std::int64_t epoch) override { return order_->batch_count(epoch); }

  Batch batch(std::int64_t epoch, std::int64_t index) override {
    return name(order_->samples(epoch, index), naming_.key.child(epoch).child(index));
  }

  std::optional<Batch> largest_batch() override { return order_->largest_batch(); }
  [[nodiscard]] std::string description() const override { return order_->description(); }
  [[nodiscard]] bool sends_early() const override { return naming_.early; }

 private:
  [[nodiscard]] Batch name(std::span<const std::size_t> samples, RandomKey key) const {
    return naming_.encode({samples.begin(), samples.end()}, key.bits);
  }

  Naming naming_;
  std::unique_ptr<SampleBatches> order_;
};

DataSource* fixed_size_batches(Naming naming, std::size_t samples, std::size_t batch_size,
                               std::optional<std::uint64_t> shuffle, bool drop_last) {
  return new NamedBatches(std::move(naming), [&](Collate collate) {
    return std::make_unique<FixedSizeBatches>(samples, std::move(collate),
                                              FixedSize{batch_size, shuffle, drop_last});
  });
}

DataSource* token_batches(Naming naming,
                          const std::vector<std::pair<std::size_t, std::size_t>>& lengths,
                          std::size_t max_tokens, std::optional<std::uint64_t> shuffle) {
  return new NamedBatches(std::move(naming), [&](Collate collate) {
    return std::make_unique<TokenBatches>(
        lengths.size(),
        [lengths](std::size_t i) { return Lengths{lengths[i].first, lengths[i].second}; },
        std::move(collate), TokenCount{max_tokens, shuffle});
  });
}

}  // namespace

void bind_data(nb::module_& module) {
  nb::class_<Naming>(module, "Naming")
      .def(
          "__init__",
          [](Naming* self, Encode encode, std::uint64_t seed, std::uint64_t dataset, bool early) {
            // The shuffles take the children from 1 on, one an epoch.
            new (self) Naming{std::move(encode),
                              random_key(seed, Purpose::data).child(0).child(dataset), early};
          },
          "encode"_a, "seed"_a, "dataset"_a, "early"_a);
  const nb::class_<DataSource> opaque(module, "DataSource");
  module
      .def("fixed_size_batches", fixed_size_batches, "naming"_a, "samples"_a, "batch_size"_a,
           "shuffle"_a.none(), "drop_last"_a, nb::rv_policy::take_ownership)
      .def("token_batches", token_batches, "naming"_a, "lengths"_a, "max_tokens"_a,
           "shuffle"_a.none(), nb::rv_policy::take_ownership);
}

}  // namespace lockstep::python

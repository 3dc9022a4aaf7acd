#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "replica/sync/compressors/compressor.hpp"

namespace lockstep::replica {
namespace {

/// Sends the elements of the largest size, with their places. Of equal ones, the first go.
class TopK final : public Compressor {
 public:
  explicit TopK(double ratio) : ratio_(ratio) {}

  void compress(std::span<float> values, futures::Writer& code) override {
    const auto count =
        static_cast<std::size_t>(std::ceil(ratio_ * static_cast<double>(values.size())));
    code.write(count > 0 ? take_largest(values, count) : Chosen());
  }

  void add(futures::Reader& code, std::span<float> sum) const override {
    const auto [places, values] = code.read<Chosen>();
    for (std::size_t i = 0; i < places.size(); ++i) sum[places[i]] += values[i];
  }

 private:
  struct Chosen {
    std::vector<std::uint32_t> places;
    std::vector<float> values;
  };

  Chosen take_largest(std::span<float> values, std::size_t count) {
    sizes_.resize(values.size());
    std::ranges::transform(values, sizes_.begin(), [](float value) { return std::abs(value); });
    const std::span largest = std::span(sizes_).first(count);
    std::nth_element(sizes_.data(), &largest.back(), sizes_.data() + sizes_.size(), std::greater());
    const float least = largest.back();
    std::ptrdiff_t ties = std::ranges::count(largest, least);

    Chosen chosen;
    for (std::uint32_t place = 0; place < values.size(); ++place) {
      const float size = std::abs(values[place]);
      if (size < least || (size == least && ties-- <= 0)) continue;
      chosen.places.push_back(place);
      chosen.values.push_back(std::exchange(values[place], 0));
    }
    return chosen;
  }

  double ratio_;
  std::vector<float> sizes_;
};

}  // namespace

std::unique_ptr<Compressor> top_k(double ratio) { return std::make_unique<TopK>(ratio); }

}  // namespace lockstep::replica

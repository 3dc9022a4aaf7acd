#include <algorithm>
#include <cmath>
#include <cstdint>

#include "replica/backend/encoding.hpp"
#include "replica/sync/compressors/compressor.hpp"

namespace lockstep::replica {
namespace {

/// Sends each element's sign, and one size for a stretch of them. One for a whole parameter would
/// drown an embedding's rare rows in the size of its common ones.
class OneBit final : public Compressor {
 public:
  void compress(std::span<float> values, futures::Writer& code) override {
    Signs all{std::vector<std::uint32_t>((values.size() + word - 1) / word)};
    for (std::size_t first = 0; first < values.size(); first += stretch) {
      const std::size_t end = std::min(first + stretch, values.size());
      double total = 0;
      for (std::size_t i = first; i < end; ++i) total += std::abs(values[i]);
      all.sizes.push_back(static_cast<float>(total / static_cast<double>(end - first)));
      for (std::size_t i = first; i < end; ++i) {
        all.negative[i / word] |= static_cast<std::uint32_t>(values[i] < 0) << i % word;
        values[i] -= all.at(i);
      }
    }
    code.write(all);
  }

  void add(futures::Reader& code, std::span<float> sum) const override {
    const auto all = code.read<Signs>();
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += all.at(i);
  }

 private:
  static constexpr std::size_t stretch = 256;
  static constexpr std::size_t word = 32;

  struct Signs {
    /// A branch on the sign would be mispredicted half of the time.
    [[nodiscard]] float at(std::size_t i) const {
      const std::uint32_t sign = negative[i / word] >> i % word << 31;
      return same_bits<float>(same_bits<std::uint32_t>(sizes[i / stretch]) | sign);
    }

    std::vector<std::uint32_t> negative;
    std::vector<float> sizes{};
  };
};

}  // namespace

std::unique_ptr<Compressor> one_bit() { return std::make_unique<OneBit>(); }

}  // namespace lockstep::replica

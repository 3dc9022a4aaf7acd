#include <map>
#include <tuple>

#include "apps/transformer/kernels/cpu/products/multiplier.hpp"

namespace lockstep::transformer::cpu {
namespace {

class CachingMultiplier final : public Multiplier {
 public:
  explicit CachingMultiplier(const Multiplier& inner) : inner_(inner) {}

  [[nodiscard]] std::shared_ptr<const Factor> prepare(const simd::Matrix& b) const override {
    std::shared_ptr<const Factor>& factor =
        factors_[{b.stored.data, b.rows, b.columns, b.transposed}];
    if (!factor) factor = inner_.prepare(b);
    return factor;
  }

  [[nodiscard]] std::int64_t band_rows() const override { return inner_.band_rows(); }

 private:
  using Key = std::tuple<const float*, std::int64_t, std::int64_t, bool>;

  const Multiplier& inner_;
  mutable std::map<Key, std::shared_ptr<const Factor>> factors_;
};

}  // namespace

std::unique_ptr<Multiplier> caching_multiplier(const Multiplier& inner) {
  return std::make_unique<CachingMultiplier>(inner);
}

}  // namespace lockstep::transformer::cpu

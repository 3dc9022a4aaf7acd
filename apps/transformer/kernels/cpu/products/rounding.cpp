#include <algorithm>
#include <vector>

#include "apps/transformer/kernels/cpu/products/multiplier.hpp"

namespace lockstep::transformer::cpu {
namespace {

/// The copy is valid until this thread's next call.
template <class Narrow>
simd::Matrix rounded_to(const simd::Matrix& exact) {
  thread_local std::vector<float> memory;
  memory.resize(std::max<std::size_t>(memory.size(), exact.rows * exact.columns));
  const simd::Rows copy{memory.data(), exact.stored_columns()};
  for (std::int64_t row = 0; row < exact.stored_rows(); ++row) {
    std::transform(exact.stored[row], exact.stored[row] + copy.stride, copy[row],
                   [](float value) { return static_cast<float>(Narrow(value)); });
  }
  return {copy, exact.rows, exact.columns, exact.transposed};
}

template <class Narrow>
class RoundedFactor final : public Factor {
 public:
  RoundedFactor(const Multiplier& exact, const simd::Matrix& b)
      : packed_(exact.prepare(rounded_to<Narrow>(b))) {}

  void multiply(const simd::Matrix& a, const simd::Output& output) const override {
    packed_->multiply(rounded_to<Narrow>(a), output);
  }

 private:
  std::shared_ptr<const Factor> packed_;
};

template <class Narrow>
class RoundingMultiplier final : public Multiplier {
 public:
  [[nodiscard]] std::shared_ptr<const Factor> prepare(const simd::Matrix& b) const override {
    return std::make_shared<RoundedFactor<Narrow>>(*exact_, b);
  }

  [[nodiscard]] std::int64_t band_rows() const override { return exact_->band_rows(); }

 private:
  std::unique_ptr<Multiplier> exact_ = portable_multiplier();
};

}  // namespace

std::unique_ptr<Multiplier> rounding_multiplier(at::ScalarType type) {
  if (type == at::kHalf) return std::make_unique<RoundingMultiplier<at::Half>>();
  return std::make_unique<RoundingMultiplier<at::BFloat16>>();
}

}  // namespace lockstep::transformer::cpu

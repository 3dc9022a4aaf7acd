#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>

#include "apps/transformer/kernels/cpu/products/multiplier.hpp"
#include "apps/transformer/kernels/cpu/simd/bf16_product.hpp"

namespace lockstep::transformer::cpu {
namespace {

/// A dense copy of a matrix, in bf16.
class Bf16Copy {
 public:
  explicit Bf16Copy(const simd::Matrix& exact)
      : memory_(
            c10::GetCPUAllocator()->allocate(exact.rows * exact.columns * sizeof(std::uint16_t))),
        matrix_{static_cast<std::uint16_t*>(memory_.get()), exact.rows, exact.columns,
                exact.transposed} {
    const std::int64_t width = exact.stored_columns();
    at::parallel_for(0, exact.stored_rows(), 64, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        simd::round_to_bf16(exact.stored[row], matrix_.data + row * width, width);
      }
    });
  }

  [[nodiscard]] const simd::Bf16Matrix& matrix() const { return matrix_; }

 private:
  c10::DataPtr memory_;
  simd::Bf16Matrix matrix_;
};

class Bf16Factor final : public Factor {
 public:
  explicit Bf16Factor(const simd::Matrix& b) : b_(b) {}

  void multiply(const simd::Matrix& a, const simd::Output& output) const override {
    simd::multiply(Bf16Copy(a).matrix(), b_.matrix(), output);
  }

 private:
  Bf16Copy b_;
};

class Bf16Multiplier final : public Multiplier {
 public:
  [[nodiscard]] std::shared_ptr<const Factor> prepare(const simd::Matrix& b) const override {
    return std::make_shared<Bf16Factor>(b);
  }

  /// oneDNN packs the right side again in each call, which takes many rows to repay.
  [[nodiscard]] std::int64_t band_rows() const override { return 384; }
};

}  // namespace

std::unique_ptr<Multiplier> native_bf16_multiplier() {
  return simd::has_bf16_products() ? std::make_unique<Bf16Multiplier>() : nullptr;
}

}  // namespace lockstep::transformer::cpu

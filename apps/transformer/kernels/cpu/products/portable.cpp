#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>

#include "apps/transformer/kernels/cpu/products/multiplier.hpp"

namespace lockstep::transformer::cpu {
namespace {

class PackedFactor final : public Factor {
 public:
  explicit PackedFactor(const simd::Matrix& b)
      : packed_{nullptr, b.rows, b.columns},
        memory_(c10::GetCPUAllocator()->allocate(packed_.size() * sizeof(float))) {
    packed_.data = static_cast<float*>(memory_.get());
    const std::int64_t pieces = at::divup(b.stored_rows(), simd::Packed::piece_rows);
    at::parallel_for(0, pieces, 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t piece = begin; piece < end; ++piece) simd::pack(b, piece, packed_);
    });
  }

  void multiply(const simd::Matrix& a, const simd::Output& output) const override {
    simd::multiply(a, packed_, output);
  }

 private:
  simd::Packed packed_;
  c10::DataPtr memory_;
};

class PortableMultiplier final : public Multiplier {
 public:
  [[nodiscard]] std::shared_ptr<const Factor> prepare(const simd::Matrix& b) const override {
    return std::make_shared<PackedFactor>(b);
  }

  /// So few that a band's input and output stay in the second-level cache.
  [[nodiscard]] std::int64_t band_rows() const override { return 21 * simd::tile_rows; }
};

}  // namespace

std::unique_ptr<Multiplier> portable_multiplier() { return std::make_unique<PortableMultiplier>(); }

}  // namespace lockstep::transformer::cpu

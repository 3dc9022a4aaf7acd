#pragma once

#include <c10/util/FunctionRef.h>

#include "apps/transformer/kernels/cpu/operations.hpp"

namespace lockstep::transformer::cpu {

/// Both passes of x * weight^T + bias, on all of ATen's threads. They go a band of rows at a time,
/// so that the steps around a product find its rows in cache. No result depends on the bands.
class LinearLayer {
 public:
  /// `Rows` begin at the band's first row.
  using Step = c10::function_ref<void(simd::Band rows, simd::Rows values)>;

  /// The bias may be undefined.
  LinearLayer(const Multiplier& multiplier, const at::Tensor& x, const Affine& layer);

  /// Writes a band of the result, on the calling thread.
  [[nodiscard]] std::function<void(simd::Band rows, simd::Rows result)> product(
      bool rectified = false) const;

  /// Calls `step` on each band of `result`. If that is null, each band gets room that is reused.
  void for_each_band(simd::Rows result, Step step) const;

  struct Gradients {
    simd::Rows result;  ///< That of the whole result, or null if only `derive` gives it.
    simd::Rows x;
    simd::Rows weight;      ///< It is added to.
    float* bias = nullptr;  ///< So is this, unless it is null.
  };

  /// `derive` writes a band of the result's gradient. `add_sums` follows for some rows at a time,
  /// in their order, on any thread that has those columns to itself.
  void backward(const Gradients& of, Step derive,
                c10::function_ref<void(simd::Band rows, simd::Band columns)> add_sums) const;

 private:
  /// Calls `visit` on each stretch of rows in turn, with its part of `result` or with room for it.
  void for_each_stretch(simd::Rows result, Step visit) const;
  void share_out(simd::Band rows, c10::function_ref<void(simd::Band)> visit) const;

  const Multiplier& multiplier_;
  simd::Matrix x_;
  simd::Matrix weight_;
  simd::Rows bias_;
};

}  // namespace lockstep::transformer::cpu

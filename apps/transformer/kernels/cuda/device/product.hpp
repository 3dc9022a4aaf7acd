#pragma once

#include <compare>
#include <cstdint>

#include "apps/transformer/kernels/cuda/device/launch.hpp"

namespace lockstep::transformer::cuda {

/// Of a dense matrix as it lies in memory, row after row.
struct Layout {
  friend auto operator<=>(const Layout&, const Layout&) = default;

  Real type;
  std::int64_t rows;
  std::int64_t columns;
  bool transposed = false;  ///< Whether it stands for its transpose.
};

struct Matrix {
  [[nodiscard]] Matrix t() const {
    Matrix other = *this;
    other.layout.transposed = !layout.transposed;
    return other;
  }

  void* data;
  Layout layout;
};

/// result = a * b + bias, added up in 32 bits. The result is not transposed, and is in f32 or in
/// the type of the other two.
struct Product {
  Matrix a;
  Matrix b;
  Matrix result;
  bool accumulates = false;    ///< Whether it adds to the result.
  const void* bias = nullptr;  ///< One for each column, in the result's type.
  bool rectified = false;      ///< Whether a ReLU follows. It needs a bias.
  bool tf32 = false;           ///< Whether f32 operands may be rounded for the tensor cores.
};

/// Queues it as the kernels of launch.hpp are queued. A process may use it on one GPU only.
void launch(const Product& work);

/// That of the current device, such as 90.
int compute_capability();

}  // namespace lockstep::transformer::cuda

#include "lockstep/tensor.hpp"

#include <fmt/format.h>

namespace lockstep {
namespace {

std::size_t element_size(DType dtype) {
  switch (dtype) {
    case DType::f64:
    case DType::i64:
      return 8;
    case DType::f32:
    case DType::i32:
      return 4;
    case DType::f16:
    case DType::bf16:
    case DType::i16:
      return 2;
    default:
      return 1;
  }
}

}  // namespace

std::size_t byte_size(DType dtype, const Shape& shape) {
  auto size = static_cast<std::int64_t>(element_size(dtype));
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(size, extent, &size)) {
      throw UsageError(fmt::format("[{}] is no possible shape", fmt::join(shape, ", ")));
    }
  }
  return size;
}

}  // namespace lockstep

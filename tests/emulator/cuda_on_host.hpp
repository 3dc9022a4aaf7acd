#pragma once

// With this header in front, a C++ compiler takes a .cu file as it is, and its kernels run as
// fibres.hpp describes.

// Keeps the name `half` free.
#define CUDA_NO_HALF

#include <cuda_runtime.h>

#include <array>
#include <cmath>
#include <cstring>
#include <tuple>
#include <utility>

#include "tests/emulator/fibres.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

#undef __shared__
#undef __grid_constant__
#undef __launch_bounds__
#define __shared__ static
#define __grid_constant__
#define __launch_bounds__(...)
#define __expf expf

inline const uint3& threadIdx = lockstep::test::emulator::thread_index;
inline const uint3& blockIdx = lockstep::test::emulator::block_index;
inline const uint3& blockDim = lockstep::test::emulator::block_shape;
inline const uint3& gridDim = lockstep::test::emulator::grid_shape;

inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

inline void __syncthreads() { lockstep::test::emulator::barrier(); }

/// Gives a function from a lane to the value that it has passed.
template <class Value>
auto emulated_exchange(const Value& own) {
  using namespace lockstep::test::emulator;
  static_assert(sizeof own <= sizeof(Message));
  Message message{};
  std::memcpy(&message, &own, sizeof own);
  return [&all = exchange(message)](unsigned lane) {
    Value value;
    std::memcpy(&value, &all[lane % warp_size], sizeof value);
    return value;
  };
}

template <class Value>
Value __shfl_sync(unsigned /*whole_warp*/, Value value, unsigned lane) {
  return emulated_exchange(value)(lane);
}

template <class Value>
Value __shfl_xor_sync(unsigned /*whole_warp*/, Value value, unsigned distance) {
  return emulated_exchange(value)(threadIdx.x ^ distance);
}

// The two tensor-core instructions, as the PTX manual lays their operands out. A register holds two
// neighbouring elements of an 8 by 8 square, and four neighbouring lanes hold a row of it.

template <class Half>
void emulated_mma(float* upper, float* lower, const unsigned* a, const unsigned* b) {
  std::array<Half, 12> halves;
  std::memcpy(static_cast<void*>(halves.data()), a, 4 * sizeof *a);
  std::memcpy(static_cast<void*>(halves.data() + 8), b, 2 * sizeof *b);
  std::array<float, 12> own;
  for (int i = 0; i < 12; ++i) own[i] = static_cast<float>(halves[i]);
  const auto of_lane = emulated_exchange(own);

  const unsigned row = threadIdx.x % 32 / 4;
  for (unsigned element = 0; element < 2; ++element) {
    const unsigned column = 2 * (threadIdx.x % 4) + element;
    for (unsigned part = 0; part < 4; ++part) {
      const std::array<float, 12> left = of_lane(4 * row + part);
      const std::array<float, 12> right = of_lane(4 * column + part);
      for (int k = 0; k < 4; ++k) {
        upper[element] += left[4 * (k / 2) + k % 2] * right[8 + k];
        lower[element] += left[4 * (k / 2) + 2 + k % 2] * right[8 + k];
      }
    }
  }
}

inline unsigned emulated_movmatrix(unsigned square) {
  const auto of_lane = emulated_exchange(square);
  const auto element = [&](unsigned row, unsigned column) {
    return of_lane(4 * row + column / 2) >> 16 * (column % 2) & 0xffff;
  };
  const unsigned row = threadIdx.x % 32 / 4;
  const unsigned column = 2 * (threadIdx.x % 4);
  return element(column, row) | element(column + 1, row) << 16;
}

/// A closer match than the runtime's own template, so it gets the kernel with its type.
template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** pointers,
                             std::size_t /*shared_bytes*/, cudaStream_t stream) {
  using namespace lockstep::test::emulator;
  static_assert((sizeof(Parameters) + ...) <= 4096, "older cards take no more arguments");
  if (!is_launchable(grid, block)) return cudaErrorInvalidConfiguration;
  const auto arguments = [&]<std::size_t... Place>(std::index_sequence<Place...>) {
    return std::tuple(*static_cast<Parameters*>(pointers[Place])...);
  }(std::index_sequence_for<Parameters...>());
  submit(stream, [=] { run_grid(grid, block, [&] { std::apply(kernel, arguments); }); });
  return cudaSuccess;
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

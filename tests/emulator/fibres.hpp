#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <functional>

/// Runs a CUDA kernel on the host: the blocks in turn, and a block's threads as fibres. A warp runs
/// as far ahead of the others as the barriers let it, so a missing barrier changes the result in
/// one of the two orders. It shows nothing about speed. One kernel runs at a time.
namespace lockstep::test::emulator {

inline constexpr int warp_size = 32;

struct Settings {
  bool reversed = false;     ///< Whether blocks, warps and lanes run from the last to the first.
  int skipped_barrier = -1;  ///< Each thread runs past its barrier with this number, from 0.
};

inline Settings settings;

/// Those of the thread that is running.
inline uint3 thread_index;
inline uint3 block_index;
inline uint3 block_shape;
inline uint3 grid_shape;

/// Whether a GPU would take a launch of this shape.
bool is_launchable(dim3 grid, dim3 block);

/// Throws `std::logic_error` if only some lanes of a warp reach an exchange.
void run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel);

/// When the grid is to run. Each program that emulates kernels defines this.
void submit(cudaStream_t stream, const std::function<void()>& grid);

// For a kernel's threads.

void barrier();

struct alignas(16) Message {
  std::array<std::byte, 48> bytes;
};

/// Waits for the whole warp, and returns each lane's message. They last until the next exchange.
const std::array<Message, warp_size>& exchange(const Message& own);

}  // namespace lockstep::test::emulator

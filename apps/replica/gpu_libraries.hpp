#pragma once

namespace lockstep {

/// Loads cuBLASLt and LibTorch's CUDA operators. They are not linked, because loading them takes
/// time and memory that a CPU replica would waste. Call it before the first use of LibTorch, which
/// looks for those operators only once. Throws `Error` with the library and the loader's reason.
void load_gpu_libraries();

}  // namespace lockstep

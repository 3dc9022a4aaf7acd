#pragma once

namespace lockstep {

/// Has LibTorch take the memory of CPU tensors from `malloc`. Its own allocator calls
/// `posix_memalign`, which in glibc cuts small pieces off both ends of a block. Once those are in
/// use, a freed block is too short for the next tensor of its size, and the heap grows. Call it
/// before the first use of LibTorch.
void allocate_tensors_with_malloc();

}  // namespace lockstep

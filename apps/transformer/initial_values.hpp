#pragma once

#include <ATen/core/Tensor.h>

/// What a new model starts from. ATen's distributions and trigonometry vary with the instruction
/// set, and these do not. The random ones take only a key from LibTorch's generator.
namespace lockstep::transformer {

/// Between -`bound` and `bound`.
at::Tensor uniform_weights(at::IntArrayRef shape, double bound);

/// Each is the sum of four uniform numbers, which is close to normal and needs no logarithm.
at::Tensor normal_weights(at::IntArrayRef shape, double deviation);

/// A row for each position, in Marian's layout: all the sines, then all the cosines.
at::Tensor sinusoids(std::int64_t positions, std::int64_t width);

/// The same as M2M100 has them. Its positions count from 2, and its wavelengths reach one step
/// further.
at::Tensor m2m100_sinusoids(std::int64_t positions, std::int64_t width);

}  // namespace lockstep::transformer

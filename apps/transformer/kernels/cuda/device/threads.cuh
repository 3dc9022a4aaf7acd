#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>
#include <string>
#include <type_traits>

#include "apps/transformer/kernels/cuda/device/launch.hpp"
#include "lockstep/error.hpp"

/// What all the kernels are built from: wide loads, reductions in a fixed order, and the launch.
namespace lockstep::transformer::cuda {

inline constexpr int warp_size = 32;
inline constexpr unsigned whole_warp = 0xffffffff;

/// Neighbouring elements, which move in as few instructions as their size allows.
template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Pack {
  __device__ T& operator[](int i) { return at[i]; }
  __device__ const T& operator[](int i) const { return at[i]; }

  T at[Count];
};

template <int Count>
using Floats = Pack<float, Count>;

template <int Count>
__device__ Floats<Count> operator+(Floats<Count> a, const Floats<Count>& b) {
  for (int i = 0; i < Count; ++i) a[i] += b[i];
  return a;
}

template <int Count>
__device__ Floats<Count> operator*(Floats<Count> a, const Floats<Count>& b) {
  for (int i = 0; i < Count; ++i) a[i] *= b[i];
  return a;
}

template <int Count>
__device__ Floats<Count> operator+(Floats<Count> a, float b) {
  for (int i = 0; i < Count; ++i) a[i] += b;
  return a;
}

template <int Count>
__device__ Floats<Count> operator*(Floats<Count> a, float b) {
  for (int i = 0; i < Count; ++i) a[i] *= b;
  return a;
}

template <int Count>
__device__ float total(const Floats<Count>& values) {
  float sum = values[0];
  for (int i = 1; i < Count; ++i) sum += values[i];
  return sum;
}

/// The elements from `first` on of an array of `T`.
template <class T, int Count>
__device__ Floats<Count> load(const void* array, std::int64_t first) {
  const auto pack = *reinterpret_cast<const Pack<T, Count>*>(static_cast<const T*>(array) + first);
  Floats<Count> values;
  for (int i = 0; i < Count; ++i) values[i] = static_cast<float>(pack[i]);
  return values;
}

template <class T, int Count>
__device__ void store(void* array, std::int64_t first, const Floats<Count>& values) {
  Pack<T, Count> pack;
  for (int i = 0; i < Count; ++i) pack[i] = static_cast<T>(values[i]);
  *reinterpret_cast<Pack<T, Count>*>(static_cast<T*>(array) + first) = pack;
}

template <int Count>
__device__ Floats<Count> load(Parameter parameter, std::int64_t first) {
  if (parameter.type == Real::bf16) return load<__nv_bfloat16, Count>(parameter.data, first);
  if (parameter.type == Real::f16) return load<__half, Count>(parameter.data, first);
  return load<float, Count>(parameter.data, first);
}

template <class T, int Count>
__device__ Floats<Count> load(Stream gradient, std::int64_t first) {
  const Floats<Count> exact = load<float, Count>(gradient.exact, first);
  return std::is_same_v<T, float> ? exact : exact + load<T, Count>(gradient.rounded, first);
}

template <class T, int Count>
__device__ void store(Stream stream, std::int64_t first, const Floats<Count>& values) {
  store<float>(stream.exact, first, values);
  if (!std::is_same_v<T, float>) store<T>(stream.rounded, first, values);
}

/// Dropout of the elements from `first` on.
template <int Count>
__device__ Floats<Count> drop(Floats<Count> values, const DropoutMask& mask, std::int64_t first) {
  for (int i = 0; i < Count; ++i) values[i] *= mask.factor(static_cast<std::uint32_t>(first + i));
  return values;
}

struct Plus {
  template <class Value>
  __device__ Value operator()(const Value& a, const Value& b) const {
    return a + b;
  }
};

/// Combines the values of each `Lanes` neighbouring lanes, and gives all of them the result. The
/// whole warp must call it, and `combine` must be commutative.
template <int Lanes, class Value, class Combine = Plus>
__device__ Value reduce_lanes(Value value, Combine combine = {}) {
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    unsigned words[sizeof(Value) / sizeof(unsigned)];
    memcpy(words, &value, sizeof value);
    for (unsigned& word : words) word = __shfl_xor_sync(whole_warp, word, distance);
    Value partner;
    memcpy(&partner, words, sizeof partner);
    value = combine(value, partner);
  }
  return value;
}

/// The same for all the threads of a block, which must be whole warps.
template <class Value, class Combine = Plus>
__device__ Value reduce_block(Value value, Combine combine = {}) {
  __shared__ Value of_warp[1024 / warp_size];
  value = reduce_lanes<warp_size>(value, combine);
  if (threadIdx.x % warp_size == 0) of_warp[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = of_warp[0];
#pragma unroll 1
  for (unsigned warp = 1; warp < blockDim.x / warp_size; ++warp) {
    value = combine(value, of_warp[warp]);
  }
  // The next reduction uses the same memory.
  __syncthreads();
  return value;
}

/// This thread's place among all those of the grid's x dimension.
__device__ inline std::int64_t thread_in_grid() {
  return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

/// How many parts of `size` it takes to cover `count`.
constexpr unsigned parts_of(std::int64_t count, int size) {
  return static_cast<unsigned>((count + size - 1) / size);
}

/// Calls `visit` with a value of the type that `type` stands for.
template <class Visit>
void with_type(Real type, Visit visit) {
  if (type == Real::f32) visit(float());
  if (type == Real::bf16) visit(__nv_bfloat16());
  if (type == Real::f16) visit(__half());
}

template <class Work>
void run(void (*kernel)(Work), dim3 blocks, unsigned threads, Work work) {
  if (blocks.x == 0 || blocks.y == 0) return;
  void* arguments[] = {&work};
  const cudaError_t status =
      cudaLaunchKernel(kernel, blocks, dim3(threads), arguments, 0, cudaStreamLegacy);
  if (status != cudaSuccess) {
    throw Error(std::string("CUDA cannot launch a kernel: ") + cudaGetErrorString(status));
  }
}

}  // namespace lockstep::transformer::cuda

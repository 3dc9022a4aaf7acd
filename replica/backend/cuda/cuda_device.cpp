#include "replica/backend/cuda/cuda_device.hpp"

#include <algorithm>
#include <cstring>

#include "replica/backend/cuda/kernels.hpp"

namespace lockstep::replica::cuda {

namespace {

/// With the highest priority, an exchange need not queue behind the backward pass's kernels.
OwnedStream urgent_stream() {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "read the stream priorities");
  cudaStream_t created = nullptr;
  check(cudaStreamCreateWithPriority(&created, cudaStreamNonBlocking, highest), "create a stream");
  return {created, cudaStreamDestroy};
}

std::string size_in_words(std::size_t bytes) {
  if (bytes < (10 << 20)) return fmt::format("{} KiB", (bytes + 1023) >> 10);
  return fmt::format("{} MiB", bytes >> 20);
}

[[noreturn]] void throw_out_of_memory(std::size_t bytes) {
  cudaGetLastError();  // Or the model's next launch would find this error.
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the GPU's memory");
  throw OutOfDeviceMemory(
      fmt::format("the GPU has no room for another {} of weights, gradients or optimizer state, "
                  "with {} of {} free; use a smaller model, more GPUs, or --reduction fast",
                  size_in_words(bytes), size_in_words(free), size_in_words(total)));
}

}  // namespace

CudaDevice::CudaDevice(int gpu) : gpu_(gpu) { CudaDevice::select(); }

void CudaDevice::select() const { check(cudaSetDevice(gpu_), "select the GPU"); }

cudaStream_t CudaDevice::stream(Stream which) {
  if (which == Stream::compute) return cudaStreamLegacy;
  const auto number = static_cast<std::size_t>(which);
  while (exchange_streams_.size() < number) exchange_streams_.push_back(urgent_stream());
  return exchange_streams_[number - 1].get();
}

std::string CudaDevice::hardware() const {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu_), "describe the GPU");
  return properties.name;
}

DeviceMemory CudaDevice::allocate_uncleared(std::size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<std::size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) throw_out_of_memory(bytes);
  check(status, "allocate memory");
  return {static_cast<std::byte*>(data), [](void* owned) { cudaFree(owned); }};
}

DeviceMemory CudaDevice::allocate(std::size_t bytes) {
  DeviceMemory memory = allocate_uncleared(bytes);
  zero(memory.get(), bytes);
  return memory;
}

DeviceMemory CudaDevice::allocate_pinned(std::size_t bytes) {
  void* data = nullptr;
  check(cudaMallocHost(&data, std::max<std::size_t>(bytes, 1)), fmt::format("pin {} bytes", bytes));
  std::memset(data, 0, bytes);
  return {static_cast<std::byte*>(data), [](void* owned) { cudaFreeHost(owned); }};
}

void CudaDevice::zero(void* memory, std::size_t bytes) {
  check(cudaMemsetAsync(memory, 0, bytes, stream(Stream::compute)), "clear memory");
}

void CudaDevice::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream(Stream::compute)), "copy");
}

void CudaDevice::sum(const TreeSum& sum, Stream which) {
  if (sum.terms.size() > SumArguments::max_terms) {
    throw Error(fmt::format("a step of {} partial sums is over the limit of {}; use smaller steps",
                            sum.terms.size(), SumArguments::max_terms));
  }
  SumArguments arguments{.term_count = static_cast<int>(sum.terms.size()),
                         .output = sum.output,
                         .block_norms = sum.block_norms,
                         .probe = sum.probe};
  std::ranges::copy(sum.terms, arguments.terms);
  select();
  check(launch_sum(arguments, sum.count, stream(which)), "launch the sum");
}

void CudaDevice::blend(const Blend& blend, Stream which) {
  if (blend.operands.size() > BlendArguments::max_operands) {
    throw Error(fmt::format("a mean of {} arrays is over the limit of {}; use fewer replicas",
                            blend.operands.size(), BlendArguments::max_operands));
  }
  BlendArguments arguments{.operand_count = static_cast<int>(blend.operands.size()),
                           .output = blend.output};
  std::ranges::copy(blend.operands, arguments.operands);
  select();
  check(launch_blend(arguments, blend.count, stream(which)), "launch the blend");
}

void CudaDevice::step(const OptimizerStep& step, const StepWork& work) {
  const auto launch = [&](const auto& rule) {
    return launch_step(rule, work, stream(Stream::compute));
  };
  check(std::visit(launch, step), "launch the optimizer");
}

}  // namespace lockstep::replica::cuda

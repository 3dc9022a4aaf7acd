#pragma once

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <memory>
#include <string_view>

#include "lockstep/error.hpp"

/// Owners for the CUDA runtime's handles, and its errors as exceptions.
namespace lockstep::replica::cuda {

inline void check(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess) {
    throw Error(fmt::format("CUDA cannot {}: {}", action, cudaGetErrorString(status)));
  }
}

using OwnedStream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;

/// A mark in one stream that other streams, or the host, can wait for.
class Event {
 public:
  Event() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    event_.reset(event);
  }

  void record(cudaStream_t stream) {
    check(cudaEventRecord(event_.get(), stream), "record an event");
  }

  /// Holds later work on `follower` until the work before the latest record is done.
  void hold(cudaStream_t follower) const {
    check(cudaStreamWaitEvent(follower, event_.get(), 0), "order two streams");
  }

  /// Holds later work on `follower` until the work now on `leader` is done. The event is free for
  /// another use at once.
  void order(cudaStream_t leader, cudaStream_t follower) {
    record(leader);
    hold(follower);
  }

  [[nodiscard]] bool done() const {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status == cudaErrorNotReady) {
      // This may stay behind as the last error, where the model's next launch would find it.
      cudaGetLastError();
      return false;
    }
    check(status, "finish its queued work");
    return true;
  }

 private:
  std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> event_{nullptr, cudaEventDestroy};
};

}  // namespace lockstep::replica::cuda

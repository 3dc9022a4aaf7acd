#pragma once

#include <vector>

#include "replica/backend/communicator.hpp"

namespace lockstep::replica {

/// For a shard group of one, on any device. All its memory is the rank's own, and nothing travels.
class SoloCommunicator final : public Communicator {
 public:
  /// It waits through `world`, whose work on the device can hang on a lost rank.
  SoloCommunicator(Device& device, Communicator& world)
      : Communicator({}), device_(device), world_(world) {}

  std::byte* allocate_replicated(std::size_t bytes) override {
    return memory_.emplace_back(device_.allocate(bytes)).get();
  }

  void fence() override {}
  Gather start_gather(std::span<const Contribution> /*contributions*/) override { return 0; }
  void await_gather(Gather /*gather*/) override {}

  float* add_exchange_buffer(std::size_t elements) override {
    return buffers_.emplace_back(as<float>(allocate_replicated(elements * sizeof(float))));
  }

  void offer() override {}
  [[nodiscard]] bool offers_are_in() const override { return true; }

  Received exchange(std::span<const Transfer> transfers) override {
    Received received;
    for (const Transfer& transfer : transfers) {
      received.arrays.push_back(buffers_[transfer.buffer] + transfer.elements.begin);
    }
    return received;
  }

  Received exchange_locally(std::span<const Transfer> transfers) override {
    return exchange(transfers);
  }

  Received reduce_scatter(std::span<const Range> shards) override {
    return {.arrays = {buffers_.front() + shards.front().begin}};
  }

  void wait() override { world_.wait(); }
  void wait_for_compute() override { world_.wait_for_compute(); }

 private:
  Device& device_;
  Communicator& world_;
  std::vector<DeviceMemory> memory_;
  std::vector<float*> buffers_;
};

}  // namespace lockstep::replica

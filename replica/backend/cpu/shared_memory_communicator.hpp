#pragma once

#include <cstdint>
#include <vector>

#include "replica/backend/communicator.hpp"

namespace lockstep::replica::cpu {

/// Moves no data. Replicated memory exists once, and ranks read each other's exchange buffers in
/// place, so all that is left of a collective is to wait for the others.
class SharedMemoryCommunicator final : public Communicator {
 public:
  explicit SharedMemoryCommunicator(const ProcessGroup& group);

  std::byte* allocate_replicated(std::size_t bytes) override;
  void fence() override { all_gather({}); }
  Gather start_gather(std::span<const Contribution> contributions) override;
  void await_gather(Gather gather) override { wait_for_all(&Counters::gathers, gather); }
  float* add_exchange_buffer(std::size_t elements) override;
  void offer() override { counters_[rank()].offers.advance(); }
  [[nodiscard]] bool offers_are_in() const override;
  Received exchange(std::span<const Transfer> transfers) override;
  Received reduce_scatter(std::span<const Range> shards) override;
  void wait() override {}
  void wait_for_compute() override {}

 private:
  /// How far one rank has come. Only that rank writes here, so no lock can be left held by a kill.
  struct alignas(64) Counters {
    SharedCounter offers;
    SharedCounter gathers;
  };

  /// One exchange buffer for each rank, back to back.
  struct BufferSet {
    float* first;
    std::size_t elements;
  };

  void wait_for_all(SharedCounter Counters::* counter, std::uint32_t target) const;

  std::span<Counters> counters_;
  std::vector<BufferSet> buffers_;
  std::uint32_t exchanges_ = 0;
};

}  // namespace lockstep::replica::cpu

#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "replica/backend/communicator.hpp"

namespace lockstep::replica::cpu {

/// Moves no data. Replicated memory exists once, and ranks read each other's exchange buffers in
/// place, so all that is left of a collective is to wait for the others.
class SharedMemoryCommunicator final : public Communicator {
 public:
  explicit SharedMemoryCommunicator(const ProcessGroup& group)
      : Communicator(group),
        counters_(as<Counters>(group.shared->allocate(size() * sizeof(Counters))), size()) {}

  std::byte* allocate_replicated(std::size_t bytes) override {
    return group().shared->allocate(bytes);
  }

  void fence() override { all_gather({}); }

  Gather start_gather(std::span<const Contribution> contributions) override {
    count_traffic(contributions);
    return counters_[rank()].gathers.advance();
  }

  void await_gather(Gather gather) override { wait_for_all(&Counters::gathers, gather); }

  float* add_exchange_buffer(std::size_t elements) override {
    buffers_.push_back(
        {as<float>(allocate_replicated(size() * elements * sizeof(float))), elements});
    return buffers_.back().first + rank() * elements;
  }

  void offer() override { counters_[rank()].offers.advance(); }

  [[nodiscard]] bool offers_are_in() const override {
    return std::ranges::all_of(
        counters_, [this](const Counters& each) { return each.offers.reached(exchanges_ + 1); });
  }

  Received exchange(std::span<const Transfer> transfers) override {
    wait_for_all(&Counters::offers, ++exchanges_);
    Received received;
    for (const auto& [from, to, buffer, elements] : transfers) {
      if (to != rank()) continue;
      if (from != rank()) count_traffic(elements.size() * sizeof(float));
      const BufferSet& set = buffers_[buffer];
      received.arrays.push_back(set.first + from * set.elements + elements.begin);
    }
    return received;
  }

  Received reduce_scatter(std::span<const Range> shards) override {
    std::vector<Transfer> transfers(size());
    for (int from = 0; from < size(); ++from) transfers[from] = {from, rank(), 0, shards[rank()]};
    return exchange(transfers);
  }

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

  void wait_for_all(SharedCounter Counters::* counter, std::uint32_t target) const {
    const auto since = std::chrono::steady_clock::now();
    for (int peer = 0; peer < size(); ++peer) {
      SharedCounter& theirs = counters_[peer].*counter;
      theirs.wait(group(), since,
                  [&] { return theirs.reached(target) ? std::nullopt : std::optional(peer); });
    }
  }

  std::span<Counters> counters_;
  std::vector<BufferSet> buffers_;
  std::uint32_t exchanges_ = 0;
};

}  // namespace lockstep::replica::cpu

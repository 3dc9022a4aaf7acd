#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "replica/backend/communicator.hpp"

namespace lockstep::replica::cpu {

/// For the ranks of one machine. It moves no data. Replicated memory exists once, and ranks read
/// each other's exchange buffers in place, so all that is left of a collective is to wait for the
/// others.
class SharedMemoryCommunicator : public Communicator {
 public:
  explicit SharedMemoryCommunicator(const ProcessGroup& group)
      : Communicator(group),
        machine_(group.machine()),
        counters_(as<Counters>(group.shared->allocate(machine_.size() * sizeof(Counters))),
                  machine_.size()) {}

  std::byte* allocate_replicated(std::size_t bytes) override {
    return group().shared->allocate(bytes);
  }

  void fence() override { all_gather({}); }

  Gather start_gather(std::span<const Contribution> contributions) override {
    count_traffic(contributions);
    return own_counters().gathers.advance();
  }

  void await_gather(Gather gather) override { wait_for_all(&Counters::gathers, gather); }

  float* add_exchange_buffer(std::size_t elements) override {
    buffers_.push_back(
        {as<float>(allocate_replicated(machine_.size() * elements * sizeof(float))), elements});
    return source_of({.from = rank(), .buffer = buffers_.size() - 1});
  }

  void offer() override { own_counters().offers.advance(); }

  [[nodiscard]] bool offers_are_in() const override {
    return std::ranges::all_of(
        counters_, [this](const Counters& each) { return each.offers.reached(exchanges_ + 1); });
  }

  Received exchange(std::span<const Transfer> transfers) override {
    Received received = exchange_locally(transfers);
    ++exchanges_;
    return received;
  }

  /// The array of a transfer from another machine is null.
  Received exchange_locally(std::span<const Transfer> transfers) final {
    wait_for_all(&Counters::offers, exchanges_ + 1);
    Received received;
    for (const Transfer& transfer : transfers) {
      if (transfer.to != rank()) continue;
      if (transfer.from != rank()) count_traffic(transfer.elements.size() * sizeof(float));
      received.arrays.push_back(machine_.contains(transfer.from) ? source_of(transfer) : nullptr);
    }
    return received;
  }

  Received reduce_scatter(std::span<const Range> shards) override {
    std::vector<Transfer> transfers;
    for (int peer = 0; peer < size(); ++peer) {
      transfers.push_back({peer, rank(), 0, shards[rank()]});
      if (peer != rank()) transfers.push_back({rank(), peer, 0, shards[peer]});
    }
    return exchange(transfers);
  }

  void wait() override {}
  void wait_for_compute() override {}

 protected:
  /// How far one rank has come. Only that rank writes here, so no lock can be left held by a kill.
  struct alignas(64) Counters {
    SharedCounter offers;
    SharedCounter gathers;
  };

  [[nodiscard]] Counters& own_counters() const { return counters_[rank() - machine_.begin]; }

  /// For a transfer from a rank of this machine.
  [[nodiscard]] float* source_of(const Transfer& transfer) const {
    const BufferSet& set = buffers_[transfer.buffer];
    return set.first + (transfer.from - machine_.begin) * set.elements + transfer.elements.begin;
  }

  const Ranks machine_;

 private:
  /// One exchange buffer for each rank, back to back.
  struct BufferSet {
    float* first;
    std::size_t elements;
  };

  void wait_for_all(SharedCounter Counters::* counter, std::uint32_t target) const {
    const auto since = std::chrono::steady_clock::now();
    for (int peer = machine_.begin; peer < machine_.end; ++peer) {
      SharedCounter& theirs = counters_[peer - machine_.begin].*counter;
      theirs.wait(group(), since,
                  [&] { return theirs.reached(target) ? std::nullopt : std::optional(peer); });
    }
  }

  std::span<Counters> counters_;
  std::vector<BufferSet> buffers_;
  std::uint32_t exchanges_ = 0;
};

}  // namespace lockstep::replica::cpu

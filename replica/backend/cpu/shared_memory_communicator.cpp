#include "replica/backend/cpu/shared_memory_communicator.hpp"

#include <algorithm>

namespace lockstep::replica::cpu {

SharedMemoryCommunicator::SharedMemoryCommunicator(const ProcessGroup& group)
    : Communicator(group),
      counters_(as<Counters>(group.shared->allocate(size() * sizeof(Counters))), size()) {}

std::byte* SharedMemoryCommunicator::allocate_replicated(std::size_t bytes) {
  return group().shared->allocate(bytes);
}

Communicator::Gather SharedMemoryCommunicator::start_gather(
    std::span<const Contribution> contributions) {
  count_traffic(contributions);
  return counters_[rank()].gathers.advance();
}

float* SharedMemoryCommunicator::add_exchange_buffer(std::size_t elements) {
  buffers_.push_back({as<float>(allocate_replicated(size() * elements * sizeof(float))), elements});
  return buffers_.back().first + rank() * elements;
}

bool SharedMemoryCommunicator::offers_are_in() const {
  return std::ranges::all_of(
      counters_, [this](const Counters& each) { return each.offers.reached(exchanges_ + 1); });
}

Received SharedMemoryCommunicator::exchange(std::span<const Transfer> transfers) {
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

Received SharedMemoryCommunicator::reduce_scatter(std::span<const Range> shards) {
  std::vector<Transfer> transfers(size());
  for (int from = 0; from < size(); ++from) transfers[from] = {from, rank(), 0, shards[rank()]};
  return exchange(transfers);
}

void SharedMemoryCommunicator::wait_for_all(SharedCounter Counters::* counter,
                                            std::uint32_t target) const {
  const auto since = std::chrono::steady_clock::now();
  for (int peer = 0; peer < size(); ++peer) {
    SharedCounter& theirs = counters_[peer].*counter;
    theirs.wait(group(), since,
                [&] { return theirs.reached(target) ? std::nullopt : std::optional(peer); });
  }
}

}  // namespace lockstep::replica::cpu

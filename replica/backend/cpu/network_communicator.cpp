#include "replica/backend/cpu/network_communicator.hpp"

namespace lockstep::replica::cpu {
namespace {

/// The rank that takes in what `owner` contributes, for all of `machine`.
int receiver_on(Ranks machine, int owner) { return machine.begin + owner % machine.size(); }

}  // namespace

/// A receiver writes where the owner would have if it were here, and no earlier than that could.
/// It tells the others of its machine from the lane's thread, since its own may be idle by then.
Communicator::Gather NetworkCommunicator::start_gather(
    std::span<const Contribution> contributions) {
  count_traffic(contributions);
  std::vector<Lane::Message> sends;
  std::vector<Lane::Message> receives;
  for (const auto& [owner, data, bytes] : contributions) {
    for (const Ranks& machine : group().topology.machines) {
      if (machine.contains(owner)) continue;
      const int receiver = receiver_on(machine, owner);
      if (owner == rank()) sends.push_back({receiver, data, bytes});
      if (receiver == rank()) receives.push_back({owner, data, bytes});
    }
  }
  gather_tickets_[++gathers_ % max_open_gathers] =
      lane_.post(sends, receives, [&counter = own_counters().gathers] { counter.advance(); });
  return gathers_;
}

/// The lane comes first, because it can name a rank of another machine that lags.
void NetworkCommunicator::await_gather(Gather gather) {
  lane_.wait(gather_tickets_[gather % max_open_gathers]);
  SharedMemoryCommunicator::await_gather(gather);
}

void NetworkCommunicator::send_ahead(std::span<const Transfer> transfers) {
  std::vector<Lane::Message> sends;
  std::vector<Lane::Message> receives;
  std::size_t incoming = 0;
  for (const Transfer& transfer : transfers) {
    const std::size_t bytes = transfer.elements.size() * sizeof(float);
    if (transfer.from == rank() && !machine_.contains(transfer.to)) {
      sends.push_back({transfer.to, source_of(transfer), bytes});
    } else if (transfer.to == rank() && !machine_.contains(transfer.from)) {
      receives.push_back({transfer.from, nullptr, bytes});
      incoming += transfer.elements.size();
    }
  }

  Delivery& delivery = deliveries_.emplace_back();
  if (!used_inboxes_.empty()) {
    delivery.inbox = std::move(used_inboxes_.back());
    used_inboxes_.pop_back();
  }
  delivery.inbox.resize(std::max(delivery.inbox.size(), incoming));
  std::byte* next = std::as_writable_bytes(std::span(delivery.inbox)).data();
  for (Lane::Message& message : receives) message.data = std::exchange(next, next + message.bytes);
  delivery.ticket = lane_.post(sends, receives);
}

bool NetworkCommunicator::offers_are_in() const {
  return !deliveries_.empty() && lane_.is_done(deliveries_.front().ticket) &&
         SharedMemoryCommunicator::offers_are_in();
}

Received NetworkCommunicator::exchange(std::span<const Transfer> transfers) {
  if (deliveries_.empty()) send_ahead(transfers);
  Received received = SharedMemoryCommunicator::exchange(transfers);
  lane_.wait(deliveries_.front().ticket);

  const float* next = used_inboxes_.emplace_back(std::move(deliveries_.front().inbox)).data();
  deliveries_.pop_front();
  auto array = received.arrays.begin();
  for (const Transfer& transfer : transfers) {
    if (transfer.to != rank()) continue;
    if (!machine_.contains(transfer.from)) {
      *array = std::exchange(next, next + transfer.elements.size());
    }
    ++array;
  }
  return received;
}

}  // namespace lockstep::replica::cpu

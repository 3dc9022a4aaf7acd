#pragma once

#include <array>
#include <deque>
#include <vector>

#include "replica/backend/cpu/shared_memory_communicator.hpp"
#include "replica/backend/network/lane.hpp"

namespace lockstep::replica::cpu {

/// For the ranks of several machines. Those of one machine still share their memory, and only what
/// that lacks comes over the network.
class NetworkCommunicator final : public SharedMemoryCommunicator {
 public:
  using SharedMemoryCommunicator::SharedMemoryCommunicator;

  Gather start_gather(std::span<const Contribution> contributions) override;
  void await_gather(Gather gather) override;
  void send_ahead(std::span<const Transfer> transfers) override;
  [[nodiscard]] bool offers_are_in() const override;
  Received exchange(std::span<const Transfer> transfers) override;
  void wait() override { lane_.wait_for_all(); }

 private:
  /// An exchange whose transfers between machines have set out.
  struct Delivery {
    Lane::Ticket ticket = 0;
    std::vector<float> inbox;  ///< Those to this rank, back to back.
  };

  Gather gathers_ = 0;
  std::array<Lane::Ticket, max_open_gathers> gather_tickets_{};  ///< Used in turn.
  std::deque<Delivery> deliveries_;
  std::vector<std::vector<float>> used_inboxes_;
  Lane lane_{group(), Lane::Number::collectives};
};

}  // namespace lockstep::replica::cpu

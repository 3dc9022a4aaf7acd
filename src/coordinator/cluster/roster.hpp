#pragma once

#include <memory>
#include <string>
#include <vector>

#include "futures/remote/remote_machine.hpp"
#include "replica/calls/protocol.hpp"
#include "src/coordinator/cluster/offer.hpp"

namespace lockstep {

/// A machine that has replicas in a pool.
struct Node {
  std::string name;
  std::string ip;  ///< Where the other machines reach it. Empty if there are none.
  Offer offer;
  std::shared_ptr<futures::RemoteMachine> remote;  ///< Null for the coordinator's own.
  std::shared_ptr<futures::Host> host{};
  std::int64_t clock_lead_ns = 0;
  replica::Ranks ranks{};
};

/// Thrown once a machine has been dismissed for a fault of its own. The pool is of no more use, and
/// the next one does without that machine.
class MachineRefused : public Error {
 public:
  MachineRefused() : Error("a machine of the cluster was refused") {}
};

/// The machines of one pool, in the order of their ranks. The coordinator's own comes first.
struct Roster {
  [[nodiscard]] int size() const { return nodes.empty() ? 0 : nodes.back().ranks.end; }
  [[nodiscard]] const Node& node_of(int rank) const;
  [[nodiscard]] const Seat& seat_of(int rank) const;
  [[nodiscard]] replica::Topology topology() const;

  /// One that starts each rank on its machine.
  [[nodiscard]] std::shared_ptr<futures::Host> host() const;

  /// Throws `MachineRefused`.
  [[noreturn]] static void refuse(const Node& node, const std::string& reason);

  /// Makes a call on each rank, and waits for the replies. A failure on this machine is thrown. One
  /// that only another machine has is that machine's fault, and has it refused.
  template <class MakeCall>
  auto ask_each(MakeCall make_call) const {
    std::vector<decltype(make_call(0))> own;
    std::vector<decltype(make_call(0))> others;
    for (int rank = 0; rank < size(); ++rank) {
      (nodes.front().ranks.contains(rank) ? own : others).push_back(make_call(rank));
    }
    auto replies = when_all(std::move(own)).get();
    try {
      std::ranges::move(when_all(std::move(others)).get(), std::back_inserter(replies));
    } catch (const ReplicaError& error) {
      refuse(node_of(error.rank()), error.what());
    }
    return replies;
  }

  std::vector<Node> nodes;
};

}  // namespace lockstep

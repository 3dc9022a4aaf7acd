#include "src/coordinator/cluster/roster.hpp"

#include <algorithm>

namespace lockstep {
namespace {

class AllHosts final : public futures::Host {
 public:
  explicit AllHosts(Roster roster) : roster_(std::move(roster)) {}

  Started start(int rank, const futures::Environment& environment) override {
    return roster_.node_of(rank).host->start(rank, environment);
  }

  void abort() override {
    if (std::exchange(aborted_, true)) return;
    for (const Node& node : roster_.nodes) node.host->abort();
  }

 private:
  Roster roster_;
  bool aborted_ = false;
};

}  // namespace

const Node& Roster::node_of(int rank) const {
  return *std::ranges::partition_point(nodes,
                                       [rank](const Node& node) { return node.ranks.end <= rank; });
}

const Seat& Roster::seat_of(int rank) const {
  const Node& node = node_of(rank);
  return node.offer.seats[rank - node.ranks.begin];
}

replica::Topology Roster::topology() const {
  replica::Topology all;
  for (const Node& node : nodes) all.machines.push_back(node.ranks);
  return all;
}

std::shared_ptr<futures::Host> Roster::host() const { return std::make_shared<AllHosts>(*this); }

void Roster::refuse(const Node& node, const std::string& reason) {
  node.remote->dismiss(reason);
  throw MachineRefused();
}

}  // namespace lockstep

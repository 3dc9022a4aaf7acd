#pragma once

#include <vector>

namespace lockstep::replica {

/// The ranks of one machine, which follow each other.
struct Ranks {
  int begin = 0;
  int end = 0;

  [[nodiscard]] int size() const { return end - begin; }
  [[nodiscard]] bool contains(int rank) const { return begin <= rank && rank < end; }
};

/// Which ranks share a machine. If it lists none, they all do.
struct Topology {
  [[nodiscard]] Ranks machine_of(int rank, int replicas) const {
    for (const Ranks& machine : machines) {
      if (machine.contains(rank)) return machine;
    }
    return {0, replicas};
  }

  std::vector<Ranks> machines;
};

}  // namespace lockstep::replica

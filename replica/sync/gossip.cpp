#include <bit>

#include "replica/sync/local_weights.hpp"

namespace lockstep::replica {
namespace {

/// How many ranks behind itself each rank's neighbours are. As that is the same for all, each rank
/// is heard as often as it listens, and so a round keeps the mean.
std::vector<int> distances_in(GossipGraph graph, int ranks, std::int64_t round) {
  if (ranks == 1) return {};
  if (graph == GossipGraph::exponential) {
    const auto phases = static_cast<int>(std::bit_width(static_cast<unsigned>(ranks - 1)));
    return {1 << (round % phases)};
  }
  std::vector<int> distances;
  for (int distance = 1; distance < ranks; ++distance) {
    const bool adjacent = distance == 1 || distance == ranks - 1;
    if (adjacent || graph == GossipGraph::complete) distances.push_back(distance);
  }
  return distances;
}

class GossipStrategy final : public LocalWeightsStrategy {
 public:
  GossipStrategy(const Gossip& options, const SyncSetup& setup)
      : LocalWeightsStrategy(setup,
                             std::vector<std::string>(options.overlap ? 1 : 0, "correction")),
        options_(options) {
    mixer_.reserve(distances_in(options.graph, world_.communicator.size(), 0).size());
  }

 private:
  /// An overlapped round always ends one update later, so that the bits do not depend on timing.
  void mix(std::int64_t applied) override {
    if (options_.overlap && round_after(applied - 1, options_.period)) {
      mixer_.finish();
      mixer_.combine(weights(), 1, weights(), 1, correction());
    }
    const std::optional<std::int64_t> round = round_after(applied, options_.period);
    if (!round) return;
    if (options_.overlap) {
      mixer_.start_correction(weights(), neighbours_in(*round), correction());
    } else {
      mixer_.average(weights(), neighbours_in(*round));
    }
  }

  [[nodiscard]] Neighbours neighbours_in(std::int64_t round) const {
    const int ranks = world_.communicator.size();
    Neighbours all(ranks);
    for (const int distance : distances_in(options_.graph, ranks, round)) {
      for (int rank = 0; rank < ranks; ++rank) all[(rank + distance) % ranks].push_back(rank);
    }
    return all;
  }

  float* correction() { return array(0); }

  Gossip options_;
};

}  // namespace

std::unique_ptr<SyncStrategy> make_strategy(const Gossip& options, const SyncSetup& setup) {
  return std::make_unique<GossipStrategy>(options, setup);
}

}  // namespace lockstep::replica

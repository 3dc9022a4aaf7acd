#include "replica/gradient/gradient_statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep::replica {

bool GradientStatistics::finite() const {
  return std::ranges::all_of(squared_norms, [](double norm) { return std::isfinite(norm); });
}

StatisticsGatherer::StatisticsGatherer(const Workspace& workspace)
    : workspace_(workspace),
      fields_(tally_uses + workspace.layout.parameters.size()),
      block_norms_(workspace, workspace.layout.elements / block_size),
      tallies_(workspace, workspace.communicator.size() * fields_),
      tally_(tallies_.host.subspan(workspace.communicator.rank() * fields_, fields_)),
      contributions_(workspace.shards_of(block_norms_.device, block_size)) {
  for (int rank = 0; rank < workspace.communicator.size(); ++rank) {
    contributions_.push_back({rank, tallies_.device + rank * fields_, tally_.size_bytes()});
  }
}

void StatisticsGatherer::count_batch(std::int64_t sample_size, const std::vector<bool>& unused) {
  tally_[tally_samples] += sample_size;
  for (std::size_t parameter = 0; parameter < unused.size(); ++parameter) {
    if (!unused[parameter]) tally_[tally_uses + parameter] = 1;
  }
}

void StatisticsGatherer::count_failure() { tally_[tally_failed] = 1; }

void StatisticsGatherer::clear() { std::ranges::fill(tally_, 0); }

double* StatisticsGatherer::block_norms(const Bucket& bucket) const {
  return block_norms_.device + blocks_of(bucket.owned).begin;
}

GradientStatistics StatisticsGatherer::gather() {
  Device& device = workspace_.device;
  Communicator& communicator = workspace_.communicator;
  device.copy(tallies_.device + communicator.rank() * fields_, tally_.data(), tally_.size_bytes());
  communicator.all_gather(contributions_);
  device.copy(tallies_.host.data(), tallies_.device, tallies_.host.size_bytes());
  device.copy(block_norms_.host.data(), block_norms_.device, block_norms_.host.size_bytes());
  communicator.wait();
  return add_up();
}

GradientStatistics StatisticsGatherer::add_up() const {
  std::vector<std::int64_t> totals(fields_);
  for (std::size_t i = 0; i < tallies_.host.size(); ++i) totals[i % fields_] += tallies_.host[i];

  GradientStatistics statistics{totals[tally_samples], totals[tally_failed] > 0};
  const std::vector<Range>& parameters = workspace_.layout.parameters;
  for (std::size_t parameter = 0; parameter < parameters.size(); ++parameter) {
    const Range blocks = blocks_of(parameters[parameter]);
    const std::span norms = block_norms_.host.subspan(blocks.begin, blocks.size());
    statistics.used.push_back(totals[tally_uses + parameter] > 0);
    statistics.squared_norms.push_back(std::accumulate(norms.begin(), norms.end(), 0.0));
  }
  return statistics;
}

}  // namespace lockstep::replica

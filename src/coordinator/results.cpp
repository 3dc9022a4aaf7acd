#include "src/coordinator/results.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "src/coordinator/cluster/offer.hpp"

namespace lockstep {
namespace {

std::vector<Measurement> measurements_of(const std::string& name,
                                         const std::vector<BatchResult>& results) {
  std::vector<Measurement> all;
  for (const BatchResult& result : results) {
    if (result.metrics.contains(name)) all.push_back({result.metrics.at(name), result.sample_size});
    if (!result.gathered.contains(name)) continue;
    for (const double value : result.gathered.at(name)) all.push_back({value});
  }
  return all;
}

std::optional<GradientNorms> norms_of(const std::vector<rpc::UpdateReply>& replies) {
  replica::NormShares all;
  for (const auto& [result, shares] : replies) {
    all.total += shares.total;
    all.batches.resize(std::max(all.batches.size(), shares.batches.size()));
    for (std::size_t i = 0; i < shares.batches.size(); ++i) {
      all.batches[i].samples += shares.batches[i].samples;
      all.batches[i].squared_norm += shares.batches[i].squared_norm;
    }
  }

  GradientNorms norms{.preconditioned = replies.front().norms.preconditioned};
  for (const auto& [samples, squared_norm] : all.batches) {
    if (samples <= 0) continue;
    ++norms.batches;
    norms.samples += samples;
    norms.of_batches += squared_norm.value() / static_cast<double>(samples);
  }
  if (norms.batches < 2) return std::nullopt;
  const auto samples = static_cast<double>(norms.samples);
  norms.of_batches /= samples;
  norms.of_update = all.total.value() / (samples * samples);
  return std::isfinite(norms.of_batches + norms.of_update) ? std::optional(norms) : std::nullopt;
}

}  // namespace

BatchResult combine_results(const std::vector<BatchResult>& results, const Reducers& reducers) {
  BatchResult sum;
  for (const BatchResult& result : results) sum += result;
  for (const auto& [name, reducer] : reducers) {
    const std::vector<Measurement> measurements = measurements_of(name, results);
    if (!measurements.empty()) sum.metrics[name] = reducer(measurements);
  }
  return sum;
}

BatchResult combine_results(const std::vector<rpc::ForwardReply>& shares,
                            const std::vector<ReplicaInfo>& replicas, const Reducers& reducers) {
  std::vector<BatchResult> results;
  for (const ReplicaInfo& replica : replicas) {
    const auto& [share, out_of_memory] = shares[replica.rank];
    results.insert(results.end(), share.begin(), share.end());
    if (!out_of_memory) continue;
    throw BatchOutOfMemory(
        replica.rank, results.size(),
        fmt::format("{} ran out of memory in forward: {}", name_of(replica), *out_of_memory));
  }
  return combine_results(results, reducers);
}

UpdateResult combine_updates(const std::vector<rpc::UpdateReply>& replies) {
  UpdateResult all = replies.front().result;
  for (const auto& [result, shares] : std::span(replies).subspan(1)) {
    all.exchanged_bytes += result.exchanged_bytes;
    if (all.error.empty()) all.error = result.error;
    // The others have also waited for the last replica's gradient.
    all.sync_seconds = std::min(all.sync_seconds, result.sync_seconds);
  }
  all.norms = norms_of(replies);
  return all;
}

std::string name_of(const ReplicaInfo& replica) {
  const std::string where = replica.machine == host_name() ? "" : " of " + replica.machine;
  return fmt::format("replica {} ({}{}, pid {})", replica.rank, replica.device, where, replica.pid);
}

}  // namespace lockstep

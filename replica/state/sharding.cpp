#include "replica/state/sharding.hpp"

#include <algorithm>
#include <ranges>

namespace lockstep::replica {
namespace {

Range parameters_in(const Layout& layout, Range elements) {
  const auto count = [&](auto predicate) -> std::size_t {
    return std::ranges::partition_point(layout.parameters, predicate) - layout.parameters.begin();
  };
  return {count([&](Range parameter) { return parameter.end <= elements.begin; }),
          count([&](Range parameter) { return parameter.begin < elements.end; })};
}

/// Equal shards, where there are blocks enough, are what NCCL's fastest collectives need.
std::size_t blocks_in_bucket(std::size_t bytes, std::size_t replicas) {
  const std::size_t blocks = std::max<std::size_t>(bytes / sizeof(float) / block_size, 1);
  return blocks < replicas ? blocks : blocks / replicas * replicas;
}

}  // namespace

Sharding::Sharding(const Layout& layout, std::size_t bucket_bytes, int rank, int replicas) {
  const std::size_t bucket_elements = blocks_in_bucket(bucket_bytes, replicas) * block_size;
  for (std::size_t end = layout.elements; end > 0; end = buckets.back().elements.begin) {
    Bucket& bucket = buckets.emplace_back();
    bucket.elements = {end - std::min(end, bucket_elements), end};
    bucket.parameters = parameters_in(layout, bucket.elements);
    std::size_t begin = bucket.elements.begin;
    for (int owner = 0; owner < replicas; ++owner) {
      // The longer shards go to each rank in turn, so that small buckets do not all fall to rank 0.
      const int turn = static_cast<int>((owner + buckets.size()) % replicas);
      const std::size_t size = blocks_of(bucket.elements).part(turn, replicas).size() * block_size;
      bucket.shards.push_back({begin, begin + size});
      begin += size;
    }
    bucket.owned = bucket.shards[rank];
  }
  for (Bucket& bucket : std::views::reverse(buckets)) {
    bucket.packed_offset = packed_elements;
    packed_elements += bucket.owned.size();
    longest_shard = std::max(longest_shard, bucket.owned.size());
  }
}

}  // namespace lockstep::replica

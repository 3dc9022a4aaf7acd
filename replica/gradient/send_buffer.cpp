#include "replica/gradient/send_buffer.hpp"

#include <algorithm>

namespace lockstep::replica {

SendBuffer::SendBuffer(const Workspace& workspace, Codec widest)
    : workspace_(workspace),
      words_(workspace.communicator.add_exchange_buffer(
          widest.words({0, workspace.layout.elements}).size())),
      codec_(widest) {
  const std::size_t others = workspace.communicator.size() - 1;
  workspace.communicator.reserve_inbox(others *
                                       widest.words({0, workspace.sharding.longest_shard}).size());
}

void SendBuffer::put(const float* array, Range elements, Codec codec) {
  codec_ = codec;
  workspace_.device.blend({{{array + elements.begin}},
                           {words_ + codec.words(elements).begin, codec.scale, codec.encoding},
                           elements.size()},
                          Stream::compute);
}

Operand SendBuffer::own(Range elements) const {
  return {words_ + codec_.words(elements).begin, 1, codec_.encoding};
}

SendBuffer::Arrivals SendBuffer::collect_shard(const Bucket& bucket) {
  const int ranks = workspace_.communicator.size();
  std::vector<Transfer> transfers;
  for (int owner = 0; owner < ranks; ++owner) {
    if (bucket.shards[owner].empty()) continue;
    for (int from = 0; from < ranks; ++from) {
      transfers.push_back({from, owner, 0, codec_.words(bucket.shards[owner])});
    }
  }
  return exchange(transfers);
}

SendBuffer::Arrivals SendBuffer::collect(const Bucket& bucket, const Neighbours& neighbours) {
  const int ranks = workspace_.communicator.size();
  std::vector<Transfer> transfers;
  for (int to = 0; to < ranks; ++to) {
    for (int from = 0; from < ranks; ++from) {
      if (from != to && std::ranges::count(neighbours[to], from) == 0) continue;
      transfers.push_back({from, to, 0, codec_.words(bucket.elements)});
    }
  }
  return exchange(transfers);
}

SendBuffer::Arrivals SendBuffer::exchange(std::span<const Transfer> transfers) {
  const Received received = workspace_.communicator.exchange(transfers);
  Arrivals arrivals{received.stream};
  for (const float* array : received.arrays) {
    arrivals.operands.push_back({array, 1, codec_.encoding});
  }
  return arrivals;
}

}  // namespace lockstep::replica

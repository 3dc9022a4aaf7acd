#include "replica/state/host_exchange.hpp"

#include <algorithm>

#include "futures/wire.hpp"

namespace lockstep::replica {
namespace {

constexpr std::size_t slot_bytes = 256 << 10;

}  // namespace

HostExchange::HostExchange(const Workspace& workspace)
    : workspace_(workspace),
      slots_(
          workspace.communicator.allocate_replicated(workspace.communicator.size() * slot_bytes)),
      staging_(workspace.device.allocate_pinned(workspace.communicator.size() * slot_bytes)) {}

std::vector<Bytes> HostExchange::all_gather(ByteView mine) {
  const std::size_t ranks = workspace_.communicator.size();
  workspace_.device.select();

  std::vector<Bytes> headers(ranks);
  std::vector<std::size_t> counts(ranks, sizeof(std::size_t));
  gather_slots(futures::encode(mine.size()), counts, headers);

  std::vector<Bytes> all(ranks);
  while (true) {
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const auto size = futures::decode<std::size_t>(headers[rank]);
      counts[rank] = std::min(slot_bytes, size - all[rank].size());
    }
    if (std::ranges::max(counts) == 0) return all;
    gather_slots(mine.subspan(all[workspace_.communicator.rank()].size()), counts, all);
  }
}

void HostExchange::gather_slots(ByteView mine, const std::vector<std::size_t>& counts,
                                std::vector<Bytes>& all) {
  Device& device = workspace_.device;
  Communicator& communicator = workspace_.communicator;
  const auto slot = [this](int rank) { return slots_ + rank * slot_bytes; };
  const auto staged = [this](int rank) { return staging_.get() + rank * slot_bytes; };

  const int me = communicator.rank();
  std::copy_n(mine.begin(), counts[me], staged(me));
  communicator.fence();
  device.copy(slot(me), staged(me), counts[me]);

  std::vector<Contribution> contributions;
  for (int rank = 0; rank < communicator.size(); ++rank) {
    if (counts[rank] > 0) contributions.push_back({rank, slot(rank), counts[rank]});
  }
  communicator.all_gather(contributions);
  for (const auto& [rank, data, bytes] : contributions) device.copy(staged(rank), data, bytes);
  communicator.wait();
  for (const auto& [rank, data, bytes] : contributions) {
    all[rank].insert(all[rank].end(), staged(rank), staged(rank) + bytes);
  }
}

}  // namespace lockstep::replica

#include "src/coordinator/cluster/remote_shares.hpp"

#include <algorithm>
#include <deque>

namespace lockstep {
namespace {

using replica::Range;

/// What one call carries at most. It bounds the memory on the way, and the time of a call.
constexpr std::size_t parcel_bytes = 2 << 20;

/// What is left to carry for one rank.
struct Share {
  std::vector<Range> take_parcel() {
    std::vector<Range> parcel;
    for (std::size_t room = parcel_bytes; room > 0 && !left.empty();) {
      Range& next = left.front();
      parcel.push_back({next.begin, next.begin + std::min(room, next.size())});
      room -= parcel.back().size();
      next.begin = parcel.back().end;
      if (next.empty()) left.pop_front();
    }
    return parcel;
  }

  int rank;
  futures::Mapping copy;
  std::deque<Range> left;
};

/// `carry` sends one parcel of a share, and returns what finishes it. Each rank has two under way.
template <class Carry>
void carry_all(const RemoteShares& all, const rpc::ListShare& request, Carry carry) {
  std::vector<Future<std::vector<Range>>> listed;
  const int first = all.roster.nodes.front().ranks.end;
  for (int rank = first; rank < all.roster.size(); ++rank) {
    listed.push_back(all.pool.call(rank, request));
  }
  std::deque<Share> shares;
  for (const std::vector<Range>& ranges : when_all(std::move(listed)).get()) {
    const int rank = first + static_cast<int>(shares.size());
    shares.push_back({rank, all.snapshot.copy_of(rank), {ranges.begin(), ranges.end()}});
  }

  std::deque<decltype(carry(shares.front(), {}))> under_way;
  for (bool more = true; more;) {
    more = false;
    for (Share& share : shares) {
      if (share.left.empty()) continue;
      under_way.push_back(carry(share, share.take_parcel()));
      more = true;
    }
    for (; under_way.size() > (more ? shares.size() : 0); under_way.pop_front()) {
      under_way.front()();
    }
  }
}

}  // namespace

void RemoteShares::fetch(replica::StateParts parts) const {
  carry_all(*this, {parts, /*saves=*/true}, [this](Share& share, const std::vector<Range>& parcel) {
    return [&share, parcel, reply = pool.call(share.rank, rpc::ReadShare{parcel})]() mutable {
      const Bytes contents = reply.get();
      ByteView rest = contents;
      for (const Range range : parcel) {
        std::ranges::copy(rest.first(range.size()), share.copy.data() + range.begin);
        rest = rest.subspan(range.size());
      }
    };
  });
}

void RemoteShares::deliver(replica::StateParts parts) const {
  carry_all(*this, {parts, /*saves=*/false},
            [this](Share& share, const std::vector<Range>& parcel) {
              rpc::WriteShare request{parcel};
              const std::byte* copy = share.copy.data();
              for (const auto [begin, end] : parcel) {
                request.contents.insert(request.contents.end(), copy + begin, copy + end);
              }
              return [reply = pool.call(share.rank, request)]() mutable { reply.get(); };
            });
}

void RemoteShares::release() const {
  std::vector<Future<void>> released;
  for (const Node& node : roster.nodes) {
    if (node.remote) released.push_back(pool.call(node.ranks.begin, rpc::ReleaseSnapshot{}));
  }
  when_all(std::move(released)).get();
}

}  // namespace lockstep

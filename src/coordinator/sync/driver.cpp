#include "src/coordinator/sync/driver.hpp"
#include "src/coordinator/results.hpp"

namespace lockstep {
namespace {

class SharingDealer final : public Dealer {
 public:
  Hand deal(futures::ProcessPool& pool, std::vector<Batch> batches) override {
    Hand hand;
    for (int rank = 0; rank < pool.size(); ++rank) {
      const replica::Range share = rpc::share_of(rank, pool.size(), batches.size());
      for (std::size_t i = share.begin; i < share.end; ++i) {
        hand.ids.push_back(send(pool, rank, std::move(batches[i])));
      }
    }
    return hand;
  }

  Future<std::vector<rpc::ForwardReply>> forward(futures::ProcessPool& pool, Hand hand,
                                                 const std::string& objective) override {
    return pool.call_all(rpc::Forward{std::move(hand.ids), objective});
  }

  Future<UpdateResult> update(futures::ProcessPool& pool, const rpc::Update& request) override {
    return pool.call_all(request).then(combine_updates);
  }
};

}  // namespace

std::unique_ptr<Dealer> sharing_dealer() { return std::make_unique<SharingDealer>(); }

}  // namespace lockstep

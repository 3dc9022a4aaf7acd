#include "src/coordinator/sync/dispatcher.hpp"

#include "src/coordinator/results.hpp"

namespace lockstep {

rpc::BatchId Dispatcher::prepare_on(int rank, Batch batch) {
  // The reply is dropped: the replica throws the same error again where the batch is used.
  pool_.call(rank, rpc::PrepareBatch{std::move(batch), --last_id_});
  return last_id_;
}

Dispatcher::Batches Dispatcher::prepare(std::vector<Batch> batches) {
  Batches sent;
  for (int rank = 0; rank < pool_.size(); ++rank) {
    const replica::Range share = replica::share_of(rank, pool_.size(), batches.size());
    for (std::size_t i = share.begin; i < share.end; ++i) {
      sent.ids.push_back(prepare_on(rank, std::move(batches[i])));
    }
  }
  return sent;
}

Future<std::vector<rpc::ForwardReply>> Dispatcher::forward(Batches batches,
                                                           const std::string& objective) {
  return pool_.call_all(rpc::Forward{std::move(batches.ids), objective});
}

Future<UpdateResult> Dispatcher::update(const rpc::Update& request) {
  return pool_.call_all(request).then(combine_updates);
}

}  // namespace lockstep

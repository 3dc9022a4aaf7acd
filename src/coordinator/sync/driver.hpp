#pragma once

#include <memory>
#include <string>
#include <vector>

#include "futures/process_pool.hpp"
#include "replica/calls/protocol.hpp"

namespace lockstep {

/// Takes the batches and the calls of updates to the replicas.
class Dealer {
 public:
  /// The batches of one step: those that are on a replica, or those that are not yet.
  struct Hand {
    std::vector<rpc::BatchId> ids;
    std::vector<Batch> held;
  };

  virtual ~Dealer() = default;

  /// Runs `Model::prepare` on one replica, under an id that no pool of this dealer has had.
  rpc::BatchId send(futures::ProcessPool& pool, int rank, Batch batch) {
    // The reply is dropped: the replica throws the same error again where the batch is used.
    pool.call(rank, rpc::PrepareBatch{std::move(batch), --last_id_});
    return last_id_;
  }

  /// For a new pool.
  virtual void start(int /*replicas*/) {}

  virtual Hand deal(futures::ProcessPool& pool, std::vector<Batch> batches) = 0;

  /// There is a reply for each rank.
  virtual Future<std::vector<rpc::ForwardReply>> forward(futures::ProcessPool& pool, Hand hand,
                                                         const std::string& objective) = 0;
  virtual Future<UpdateResult> update(futures::ProcessPool& pool, const rpc::Update& request) = 0;

  /// The replicas are about to drop the pending gradient.
  virtual void abandon_update() {}

  /// After this, a call on any replica sees the effect of all the updates sent so far.
  virtual void settle() {}

 private:
  rpc::BatchId last_id_ = 0;
};

/// Gives each replica a share of each update.
std::unique_ptr<Dealer> sharing_dealer();

/// Gives each update to the replica that has been free for longest.
std::unique_ptr<Dealer> turn_taking_dealer();

}  // namespace lockstep

#pragma once

#include <string>
#include <vector>

#include "futures/process_pool.hpp"
#include "replica/calls/protocol.hpp"

namespace lockstep {

/// Takes the batches and the calls of updates to the replicas of one pool. Unless a strategy
/// overrides it, each replica gets a share of each update.
class Dispatcher {
 public:
  /// The batches of one step: those that are on a replica, or those that are not yet.
  struct Batches {
    std::vector<rpc::BatchId> ids;
    std::vector<Batch> held;
  };

  /// Ids count down from `last_id`, which outlasts the pool so that no id is used twice.
  Dispatcher(futures::ProcessPool& pool, rpc::BatchId& last_id) : pool_(pool), last_id_(last_id) {}
  virtual ~Dispatcher() = default;

  /// Runs `Model::prepare` on one replica.
  rpc::BatchId prepare_on(int rank, Batch batch);

  virtual Batches prepare(std::vector<Batch> batches);
  /// There is a reply for each rank.
  virtual Future<std::vector<rpc::ForwardReply>> forward(Batches batches,
                                                         const std::string& objective);
  virtual Future<UpdateResult> update(const rpc::Update& request);

  /// The replicas are about to drop the pending gradient.
  virtual void abandon_update() {}

  /// After this, a call on any replica sees the effect of all the updates sent so far.
  virtual void settle() {}

  /// The same, and such a call reads the mean of the replicas' weights.
  virtual void show_mean() { pool_.call_all(rpc::ShowMean{}); }

 protected:
  futures::ProcessPool& pool_;

 private:
  rpc::BatchId& last_id_;
};

}  // namespace lockstep

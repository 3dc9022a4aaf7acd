#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "src/coordinator/sync/driver.hpp"

namespace lockstep {
namespace {

/// The ranks that have no update. Its waits are bounded, since each call to a replica ends.
class FreeRanks : public std::enable_shared_from_this<FreeRanks> {
 public:
  /// The rank is free again once the last copy of this is gone, on whichever thread.
  using Turn = std::shared_ptr<const int>;

  explicit FreeRanks(int count) : count_(count) {
    for (int rank = 0; rank < count; ++rank) free_.push_back(rank);
  }

  Turn take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !free_.empty(); });
    const int rank = free_.front();
    free_.pop_front();
    const auto held = std::make_shared<const Held>(shared_from_this(), rank);
    return {held, &held->rank};
  }

  void wait_for_all_but(int busy) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return std::ssize(free_) + busy == count_; });
  }

 private:
  struct Held {
    Held(std::shared_ptr<FreeRanks> from, int taken) : owner(std::move(from)), rank(taken) {}
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
      const std::scoped_lock lock(owner->mutex_);
      owner->free_.push_back(rank);
      owner->changed_.notify_all();
    }

    std::shared_ptr<FreeRanks> owner;
    int rank;
  };

  int count_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<int> free_;
};

class TurnTakingDealer final : public Dealer {
 public:
  void start(int replicas) override {
    open_.reset();
    ranks_ = std::make_shared<FreeRanks>(replicas);
  }

  /// To send them now would queue them behind an update that may be slow.
  Hand deal(futures::ProcessPool& /*pool*/, std::vector<Batch> batches) override {
    return {.held = std::move(batches)};
  }

  Future<std::vector<rpc::ForwardReply>> forward(futures::ProcessPool& pool, Hand hand,
                                                 const std::string& objective) override {
    if (!open_) {
      FreeRanks::Turn turn = ranks_->take();
      // So the pulls are in the order of the updates, and none waits for one that is not all sent.
      pool.call(*turn, rpc::Alone<rpc::BeginUpdate>{}).get();
      open_ = std::move(turn);
    }
    const int rank = *open_;
    rpc::Forward request{.objective = objective};
    for (Batch& batch : hand.held) request.batches.push_back(send(pool, rank, std::move(batch)));
    return pool.call(rank, rpc::Alone<rpc::Forward>{request})
        .then([rank, count = pool.size()](rpc::ForwardReply reply) {
          std::vector<rpc::ForwardReply> replies(count);
          replies[rank] = std::move(reply);
          return replies;
        });
  }

  Future<UpdateResult> update(futures::ProcessPool& pool, const rpc::Update& request) override {
    const FreeRanks::Turn turn = open_ ? std::exchange(open_, nullptr) : ranks_->take();
    // The continuation holds the turn until the call has ended, well or not.
    return pool.call(*turn, rpc::Alone<rpc::Update>{request}).then([turn](rpc::UpdateReply reply) {
      return std::move(reply.result);
    });
  }

  void abandon_update() override { open_.reset(); }

  void settle() override { ranks_->wait_for_all_but(open_ ? 1 : 0); }

 private:
  std::shared_ptr<FreeRanks> ranks_;
  FreeRanks::Turn open_;  ///< That of the update which has had a `forward` and no `update`.
};

}  // namespace

std::unique_ptr<Dealer> turn_taking_dealer() { return std::make_unique<TurnTakingDealer>(); }

}  // namespace lockstep

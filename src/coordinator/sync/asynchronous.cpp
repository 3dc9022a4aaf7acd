#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "src/coordinator/sync/driver.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

/// The ranks that have no update. Its waits are bounded, since each call to a replica ends.
class FreeRanks : public std::enable_shared_from_this<FreeRanks> {
 public:
  /// The rank is free again once the last copy of this is gone, on whichever thread.
  using Lease = std::shared_ptr<const int>;

  explicit FreeRanks(int count) : count_(count) {
    for (int rank = 0; rank < count; ++rank) free_.push_back(rank);
  }

  Lease take() {
    detail::refuse_in_continuation("an asynchronous update");
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !free_.empty(); });
    const int rank = free_.front();
    free_.pop_front();
    lock.unlock();
    return {new int(rank), [self = shared_from_this()](const int* held) {
              const std::scoped_lock relock(self->mutex_);
              self->free_.push_back(*std::unique_ptr<const int>(held));
              self->changed_.notify_all();
            }};
  }

  void wait_for_all_but(int busy) {
    detail::refuse_in_continuation("reading the weights of asynchronous training");
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return std::ssize(free_) + busy == count_; });
  }

 private:
  int count_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<int> free_;
};

/// A collective call for a replica that makes an update by itself.
template <class Call>
struct Alone {
  static constexpr std::string_view name = Call::name;
  using Reply = typename Call::Reply;

  Call call;
};

/// Gives each update to the replica that has been free for longest.
class AsynchronousDispatcher final : public Dispatcher {
 public:
  using Dispatcher::Dispatcher;

  /// To send them now would queue them behind an update that may be slow.
  Batches prepare(std::vector<Batch> batches) override { return {.held = std::move(batches)}; }

  Future<std::vector<rpc::ForwardReply>> forward(Batches batches,
                                                 const std::string& objective) override {
    if (!open_) {
      FreeRanks::Lease lease = ranks_->take();
      // So the pulls are in the order of the updates, and none waits for one that is not all sent.
      pool_.call(*lease, Alone<rpc::BeginUpdate>{}).get();
      open_ = std::move(lease);
    }
    const int rank = *open_;
    rpc::Forward request{.objective = objective};
    for (Batch& batch : batches.held) request.batches.push_back(prepare_on(rank, std::move(batch)));
    return pool_.call(rank, Alone<rpc::Forward>{request})
        .then([rank, count = pool_.size()](rpc::ForwardReply reply) {
          std::vector<rpc::ForwardReply> replies(count);
          replies[rank] = std::move(reply);
          return replies;
        });
  }

  Future<UpdateResult> update(const rpc::Update& request) override {
    const FreeRanks::Lease lease = open_ ? std::exchange(open_, nullptr) : ranks_->take();
    // The continuation holds the lease until the call has ended, well or not.
    return pool_.call(*lease, Alone<rpc::Update>{request}).then([lease](rpc::UpdateReply reply) {
      return std::move(reply.result);
    });
  }

  void abandon_update() override { open_.reset(); }

  void settle() override { ranks_->wait_for_all_but(open_ ? 1 : 0); }

  /// It waits, since a later update must not be pushed before a busy replica has read the weights.
  void show_mean() override {
    settle();
    pool_.call_all(rpc::ShowMean{}).get();
  }

 private:
  std::shared_ptr<FreeRanks> ranks_ = std::make_shared<FreeRanks>(pool_.size());
  FreeRanks::Lease open_;  ///< That of the update which has had a `forward` and no `update`.
};

}  // namespace

SyncDriver driver_for(const Asynchronous& strategy, const CoordinatorOptions& options) {
  require_at_least("max_staleness", strategy.max_staleness, 0);
  require(options.precision != Precision::fp16,
          "asynchronous training cannot use fp16, whose loss scale needs all replicas to agree on "
          "each update; use bf16");
  require(options.compression == Compression::none,
          "asynchronous training cannot compress, since a rounded push would lose part of a step");
  require(options.comm_streams == 1,
          "asynchronous training has no use for more streams: it goes through host memory");
  require(options.average_decay == 0,
          "asynchronous training cannot keep a moving average, since no replica sees every step");
  return {.fields = {{"sync", "async"}},
          .overlaps_updates = true,
          .dispatcher = make_dispatcher<AsynchronousDispatcher>};
}

}  // namespace lockstep

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "replica/backend/device.hpp"
#include "replica/backend/process_group.hpp"
#include "replica/backend/range.hpp"

namespace lockstep::replica {

/// Some elements of one rank's exchange buffer, which another rank, or the same one, is to read.
struct Transfer {
  int from = 0;
  int to = 0;
  std::size_t buffer = 0;
  Range elements;
};

/// Replicated memory that one rank has written, at this rank's address for it.
struct Contribution {
  int owner = 0;
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// What an exchange has brought. Work on `stream` can read it until the next exchange.
struct Received {
  Stream stream = Stream::compute;
  std::vector<const float*> arrays;
};

/// The other half of the back-end seam: moving data between ranks. All ranks make the same calls in
/// the same order, `offers_are_in`, `send_ahead`, `exchange_locally` and the waits excepted. A call
/// that waits throws `futures::Aborted` if a rank is lost, and at the timeout `futures::Stalled`,
/// or `Error` if no rank lags behind.
class Communicator {
 public:
  using Gather = std::uint32_t;
  /// With more under way, `await_gather` may wait for a later one than it needs to.
  static constexpr std::size_t max_open_gathers = 16;

  explicit Communicator(ProcessGroup group) : group_(std::move(group)) {}
  virtual ~Communicator() = default;

  [[nodiscard]] const ProcessGroup& group() const { return group_; }
  [[nodiscard]] int rank() const { return group_.rank; }
  [[nodiscard]] int size() const { return group_.size; }

  /// Zeroed memory that is the same on all ranks after each gather. It may be one copy that those
  /// of a machine share. It lives as long as the communicator.
  [[nodiscard]] virtual std::byte* allocate_replicated(std::size_t bytes) = 0;

  /// Call it between reading replicated memory and writing it again, since a slower rank may still
  /// be reading the same copy. An `exchange` does as well.
  virtual void fence() = 0;

  /// Begins to spread the contributions to all ranks, after all earlier work of every stream.
  [[nodiscard]] virtual Gather start_gather(std::span<const Contribution> contributions) = 0;

  /// Puts all later work behind this gather and the earlier ones. By then nobody reads what this
  /// rank's exchange buffers held before it.
  virtual void await_gather(Gather gather) = 0;

  void all_gather(std::span<const Contribution> contributions) {
    await_gather(start_gather(contributions));
  }

  /// Puts all later work behind the exchanges so far, and what was queued on their streams.
  void finish_exchanges() { all_gather({}); }

  /// A new exchange buffer, this rank's own. They are numbered from 0 in the order of these calls.
  [[nodiscard]] virtual float* add_exchange_buffer(std::size_t elements) = 0;

  /// Allocates now what an `exchange` needs that brings so many elements from other ranks.
  virtual void reserve_inbox(std::size_t /*elements*/) {}

  /// Says that the work queued so far completes this rank's data for one more `exchange`. It never
  /// waits.
  virtual void offer() = 0;

  /// Names the transfers that `exchange` will be given for the latest offer, so that they may set
  /// out now. A rank does so for all of its open offers or for none.
  virtual void send_ahead(std::span<const Transfer> /*transfers*/) {}

  /// Whether the next `exchange` can run without holding up this thread.
  [[nodiscard]] virtual bool offers_are_in() const = 0;

  /// Carries out the oldest open offer. There is an array for each transfer to this rank, in order.
  [[nodiscard]] virtual Received exchange(std::span<const Transfer> transfers) = 0;

  /// The same among the ranks of one machine, which alone call it. The offer stays open, and its
  /// `exchange` sees what work on the returned stream has written to this rank's buffers.
  [[nodiscard]] virtual Received exchange_locally(std::span<const Transfer> transfers) = 0;

  /// Carries out the oldest open offer in place of `exchange`, on exchange buffer 0, and may add in
  /// any order. `shards` are each rank's elements, back to back. The arrays add up to this rank's
  /// shard of the sum over all ranks.
  [[nodiscard]] virtual Received reduce_scatter(std::span<const Range> shards) = 0;

  /// Returns when all work that this rank has queued is done.
  virtual void wait() = 0;

  /// The same for the compute stream alone, which does not wait for an exchange under way.
  virtual void wait_for_compute() = 0;

  /// How many bytes have come from other ranks so far, whether copied or read in place.
  [[nodiscard]] std::size_t traffic() const { return traffic_; }

 protected:
  void count_traffic(std::size_t bytes) { traffic_ += bytes; }

  void count_traffic(std::span<const Contribution> contributions) {
    for (const auto& [owner, data, bytes] : contributions) {
      if (owner != rank()) traffic_ += bytes;
    }
  }

 private:
  ProcessGroup group_;
  std::size_t traffic_ = 0;
};

}  // namespace lockstep::replica

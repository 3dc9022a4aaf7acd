#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "replica/gradient/reduction_plan.hpp"
#include "replica/gradient/summation.hpp"

namespace lockstep::replica {
namespace {

class OrderedSummation final : public Summation {
 public:
  OrderedSummation(const Workspace& workspace, NoiseMeter* meter)
      : workspace_(workspace), meter_(meter) {}

  /// A smaller count can need more room than a larger one: seven batches are three subtrees, and
  /// eight are one. Past a few thousand, to try each count would take too long.
  void reserve(std::size_t batches) override {
    constexpr std::size_t most_tried = 4096;
    make_held(1);  // For the total, or for `hold_total`.
    for (std::size_t count = batches; count > 0; count = std::min(count - 1, most_tried)) {
      make_room(plan_for({0, count}));
    }
  }

  void begin_step(Range batches) override {
    if (workspace_.sums_in_place() && std::has_single_bit(batches.begin)) hold_total();
    make_room(plan_.emplace(plan_for(batches)));
    stack_ = {};
    joins_ = 0;
    if (meter_ != nullptr) meter_->begin_step();
  }

  float* begin_batch(std::size_t index) override {
    batch_ = index;
    top_ = stack_.entries().size();
    joins_ = stack_.push({index, index + 1});
    workspace_.device.zero(buffers_[top_], workspace_.flat_bytes());
    return buffers_[top_];
  }

  void settle() override {
    join({0, workspace_.layout.elements});
    joins_ = 0;  // If the batch has failed, the offers come next.
  }

  void offer(const Bucket& bucket) override {
    join(bucket.elements);
    workspace_.communicator.offer();
    if (workspace_.communicator.group().spans_machines() && !plan_->carries()) {
      workspace_.communicator.send_ahead(plan_->transfers(bucket));
    }
  }

  void reduce(const Bucket& bucket, double* block_norms) override {
    if (plan_->carries()) carry(bucket);
    const auto [stream, pieces] = workspace_.communicator.exchange(plan_->transfers(bucket));
    if (bucket.owned.empty()) return;

    const auto held = [&](std::size_t i) { return held_[i].get() + bucket.packed_offset; };
    for (const OwnerSum& planned : plan_->sums) {
      const bool is_total = planned.output == plan_->total();
      TreeSum sum{.output = is_total ? total_array() + workspace_.total_offset(bucket)
                                     : held(planned.output),
                  .count = bucket.owned.size()};
      for (const auto& [is_held, index, adds] : planned.operands) {
        sum.terms.push_back({is_held ? held(index) : pieces[index], adds});
        if (!is_held) probe_piece(sum, bucket, plan_->pieces[index].batches);
      }
      if (is_total) {
        sum.block_norms = block_norms;
        if (meter_ != nullptr) meter_->probe_total(sum, bucket.owned.begin);
      }
      workspace_.device.sum(sum, stream);
    }
  }

  [[nodiscard]] const float* total() const override { return total_array(); }

 private:
  /// A meter has to see each batch's gradient at its owner, so with one no machine adds up first.
  [[nodiscard]] ReductionPlan plan_for(Range batches) const {
    const ProcessGroup& group = workspace_.communicator.group();
    return {batches, group.size, meter_ != nullptr ? Topology() : group.topology, group.rank};
  }

  /// Adds up this machine's pieces of the shards that other machines own.
  void carry(const Bucket& bucket) {
    const std::vector<CarriedSum> carried = plan_->carried_sums(bucket);
    std::vector<Transfer> transfers;
    for (const auto& [subtree, owner] : carried) {
      for (const Piece& piece : subtree->pieces) {
        transfers.push_back(
            {piece.rank, subtree->carrier(owner).rank, piece.buffer, bucket.shards[owner]});
      }
    }
    const auto [stream, pieces] = workspace_.communicator.exchange_locally(transfers);
    auto piece = pieces.begin();
    for (const auto& [subtree, owner] : carried) {
      const Piece& carrier = subtree->carrier(owner);
      if (carrier.rank != plan_->rank) continue;
      const Range shard = bucket.shards[owner];
      TreeSum sum{.output = buffers_[carrier.buffer] + shard.begin, .count = shard.size()};
      for (const int adds : subtree->adds) sum.terms.push_back({*piece++, adds});
      workspace_.device.sum(sum, stream);
    }
  }

  [[nodiscard]] float* total_array() const {
    return workspace_.sums_in_place() ? buffers_.front() : held_[plan_->total()].get();
  }

  void make_room(const ReductionPlan& plan) {
    Communicator& communicator = workspace_.communicator;
    while (buffers_.size() < plan.exchange_buffers) {
      buffers_.push_back(communicator.add_exchange_buffer(workspace_.layout.elements));
    }
    make_held(plan.total() + (workspace_.sums_in_place() ? 0 : 1));
    std::size_t foreign =
        plan.pieces.size() - std::ranges::count(plan.pieces, communicator.rank(), &Piece::rank);
    if (plan.carries()) foreign = std::max<std::size_t>(foreign, communicator.size());
    communicator.reserve_inbox(foreign * workspace_.sharding.longest_shard);
    if (meter_ == nullptr) return;
    meter_->make_room(plan.shares[communicator.rank()].size(), plan.pieces.size());
  }

  void make_held(std::size_t count) {
    while (held_.size() < count) held_.push_back(workspace_.allocate_packed());
  }

  /// If the earlier steps make one whole subtree, the total is the only copy of its sum, and the
  /// next batch would write over it.
  void hold_total() {
    make_held(1);
    workspace_.pack(held_.front().get(), total());
  }

  /// Joins the subtrees that the batch has made whole.
  void join(Range elements) {
    if (joins_ == 0) return;
    const std::size_t bottom = top_ - joins_;
    TreeSum sum{.output = buffers_[bottom] + elements.begin, .count = elements.size()};
    for (std::size_t buffer = bottom; buffer <= top_; ++buffer) {
      sum.terms.push_back({buffers_[buffer] + elements.begin, 0});
    }
    sum.terms.back().adds = joins_;
    if (meter_ != nullptr) {
      // The first join is that of this batch and the one before.
      meter_->probe_batch(sum, elements.begin, sum.terms[joins_ - 1], batch_ - 1);
      meter_->probe_batch(sum, elements.begin, sum.terms[joins_], batch_);
    }
    workspace_.device.sum(sum, Stream::compute);
  }

  /// For the last term. A piece of several batches was probed as it was made.
  void probe_piece(TreeSum& sum, const Bucket& bucket, Range batches) {
    if (meter_ == nullptr || batches.size() > 1) return;
    meter_->probe_batch(sum, bucket.owned.begin, sum.terms.back(), batches.begin);
  }

  const Workspace& workspace_;
  NoiseMeter* meter_;
  std::optional<ReductionPlan> plan_;
  SubtreeStack stack_;                    ///< The sums of this rank's own batches.
  std::vector<float*> buffers_;           ///< One for each entry of that stack.
  std::size_t batch_ = 0;                 ///< The current one.
  std::size_t top_ = 0;                   ///< Its buffer.
  int joins_ = 0;                         ///< How many buffers below that one it is then added to.
  std::vector<DeviceArray<float>> held_;  ///< The owner's stack, packed.
};

}  // namespace

std::unique_ptr<Summation> ordered_summation(const Workspace& workspace, NoiseMeter* meter) {
  return std::make_unique<OrderedSummation>(workspace, meter);
}

}  // namespace lockstep::replica

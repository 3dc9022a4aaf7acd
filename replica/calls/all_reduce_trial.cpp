#include "replica/calls/all_reduce_trial.hpp"

#include <fmt/core.h>

#include <chrono>
#include <span>

#include "replica/gradient/summation.hpp"

namespace lockstep::replica {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int timed_rounds = 5;

/// Rank r gives r plus this. Small whole numbers add up exactly in any order, and a prime period
/// shows a shard that has gone to the wrong place.
float pattern(std::size_t element, int round) { return static_cast<float>(element % 1021 + round); }

/// The path of an update's gradient and weights, without a model or an optimizer.
class Trial {
 public:
  Trial(const Workspace& workspace, Reduction reduction)
      : workspace_(workspace),
        summation_(make_summation(reduction, workspace)),
        pinned_(workspace.device.allocate_pinned(workspace.flat_bytes())),
        host_(as<float>(pinned_.get()), workspace.layout.elements),
        sum_(as<float>(workspace.communicator.allocate_replicated(host_.size_bytes()))) {}

  double run(int round) {
    fill(round);
    gather();  // Lines the ranks up.
    const Clock::time_point start = Clock::now();
    reduce();
    gather();
    const std::chrono::duration<double> took = Clock::now() - start;
    check(round);
    return took.count();
  }

 private:
  void fill(int round) {
    const int rank = workspace_.communicator.rank();
    for (std::size_t i = 0; i < host_.size(); ++i) {
      host_[i] = static_cast<float>(rank) + pattern(i, round);
    }
    summation_->begin_step({0, static_cast<std::size_t>(workspace_.communicator.size())});
    workspace_.device.copy(summation_->begin_batch(rank), host_.data(), host_.size_bytes());
  }

  void reduce() {
    const std::vector<Bucket>& buckets = workspace_.sharding.buckets;
    for (const Bucket& bucket : buckets) summation_->offer(bucket);
    for (const Bucket& bucket : buckets) summation_->reduce(bucket, nullptr);
    workspace_.communicator.wait();  // The sums are on exchange streams, and the copies are not.
    workspace_.unpack_total(sum_, summation_->total());
  }

  void gather() {
    workspace_.communicator.all_gather(workspace_.shards_of(sum_));
    workspace_.communicator.wait();
  }

  void check(int round) {
    workspace_.device.copy(host_.data(), sum_, host_.size_bytes());
    workspace_.communicator.wait();
    const auto ranks = static_cast<float>(workspace_.communicator.size());
    for (std::size_t i = 0; i < host_.size(); ++i) {
      const float expected = ranks * pattern(i, round) + ranks * (ranks - 1) / 2;
      if (host_[i] != expected) {
        throw Error(fmt::format("element {} of the sum is {} and not {}", i, host_[i], expected));
      }
    }
  }

  const Workspace& workspace_;
  std::unique_ptr<Summation> summation_;
  DeviceMemory pinned_;
  std::span<float> host_;
  float* sum_;  ///< Replicated.
};

}  // namespace

std::vector<double> try_all_reduce(Device& device, Communicator& communicator,
                                   const rpc::TryAllReduce& request) {
  const Workspace workspace(device, communicator, {{{"gradient", {request.elements}}}},
                            request.rendezvous.bucket_bytes);
  Trial trial(workspace, request.rendezvous.reduction);
  trial.run(0);  // This one also connects the peers and touches the memory.
  std::vector<double> seconds(timed_rounds);
  for (int round = 0; round < timed_rounds; ++round) seconds[round] = trial.run(round + 1);
  return seconds;
}

}  // namespace lockstep::replica

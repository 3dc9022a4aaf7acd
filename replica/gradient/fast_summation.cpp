#include "replica/gradient/running_total.hpp"
#include "replica/gradient/summation.hpp"

namespace lockstep::replica {
namespace {

class FastSummation final : public Summation {
 public:
  explicit FastSummation(const Workspace& workspace)
      : workspace_(workspace),
        gradient_(workspace.communicator.add_exchange_buffer(workspace.layout.elements)),
        total_(workspace, gradient_) {}

  void reserve(std::size_t /*batches*/) override { total_.reserve(); }

  void begin_step(Range batches) override {
    total_.begin_step(batches);
    workspace_.device.zero(gradient_, workspace_.flat_bytes());
  }

  float* begin_batch(std::size_t /*index*/) override { return gradient_; }

  void offer(const Bucket& /*bucket*/) override { workspace_.communicator.offer(); }

  void reduce(const Bucket& bucket, double* block_norms) override {
    auto [stream, parts] = workspace_.communicator.reduce_scatter(bucket.shards);
    if (bucket.owned.empty()) return;

    TreeSum sum{
        .output = total_.shard(bucket), .count = bucket.owned.size(), .block_norms = block_norms};
    if (const float* earlier = total_.earlier(bucket)) parts.push_back(earlier);
    for (const float* part : parts) sum.terms.push_back({part, sum.terms.empty() ? 0 : 1});
    workspace_.device.sum(sum, stream);
  }

  [[nodiscard]] const float* total() const override { return total_.array(); }

 private:
  const Workspace& workspace_;
  float* gradient_;  ///< Of all this rank's batches in the step.
  RunningTotal total_;
};

}  // namespace

std::unique_ptr<Summation> fast_summation(const Workspace& workspace) {
  return std::make_unique<FastSummation>(workspace);
}

}  // namespace lockstep::replica

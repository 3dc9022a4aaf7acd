#include "replica/gradient/running_total.hpp"
#include "replica/gradient/summation.hpp"

namespace lockstep::replica {
namespace {

class CompressedSummation final : public Summation {
 public:
  CompressedSummation(const Workspace& workspace, Codec codec)
      : workspace_(workspace),
        codec_(codec),
        gradient_(workspace.device.allocate_array<float>(workspace.layout.elements)),
        send_buffer_(workspace, codec),
        total_(workspace, gradient_.get()) {}

  void reserve(std::size_t /*batches*/) override { total_.reserve(); }

  void begin_step(Range batches) override {
    total_.begin_step(batches);
    workspace_.device.zero(gradient_.get(), workspace_.flat_bytes());
  }

  float* begin_batch(std::size_t /*index*/) override { return gradient_.get(); }

  void offer(const Bucket& bucket) override {
    send_buffer_.put(gradient_.get(), bucket.elements, codec_);
    workspace_.communicator.offer();
  }

  void reduce(const Bucket& bucket, double* block_norms) override {
    auto [stream, parts] = send_buffer_.collect_shard(bucket);
    if (bucket.owned.empty()) return;

    float* shard = total_.shard(bucket);
    for (Operand& part : parts) part.weight = 1 / codec_.scale;
    if (const float* earlier = total_.earlier(bucket)) parts.push_back({earlier});
    workspace_.device.blend({parts, {shard}, bucket.owned.size()}, stream);
    workspace_.device.sum({{{shard, 0}}, shard, bucket.owned.size(), block_norms}, stream);
  }

  [[nodiscard]] const float* total() const override { return total_.array(); }

 private:
  const Workspace& workspace_;
  Codec codec_;
  DeviceArray<float> gradient_;  ///< Of all this rank's batches in the step.
  SendBuffer send_buffer_;
  RunningTotal total_;
};

}  // namespace

std::unique_ptr<Summation> compressed_summation(const Workspace& workspace, Codec codec) {
  return std::make_unique<CompressedSummation>(workspace, codec);
}

}  // namespace lockstep::replica

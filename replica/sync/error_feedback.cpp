#include <algorithm>
#include <cmath>

#include "replica/state/host_exchange.hpp"
#include "replica/sync/common_buffers.hpp"
#include "replica/sync/strategy.hpp"

namespace lockstep::replica {
namespace {

/// What a replica tells the others of its batches.
struct Tally {
  std::int64_t sample_size = 0;
  std::size_t batches = 0;
  bool failed = false;
  std::vector<std::uint8_t> used;
  std::vector<double> squared_norms;
};

/// Each replica sends all others a lossy code of its gradient, and adds what the code has missed to
/// its next one. All decode the same sum, and take the same step on weights of their own, so no
/// weights travel. The codes are made on the host, which is quick beside the links that they are
/// for.
class ErrorFeedbackStrategy final : public SyncStrategy {
 public:
  ErrorFeedbackStrategy(std::unique_ptr<Compressor> compressor, const SyncSetup& setup)
      : SyncStrategy(setup, ShardGroup::self),
        compressor_(std::move(compressor)),
        exchange_(world_),
        buffers_(world_),
        error_(world_.layout.elements),
        pinned_(world_.device.allocate_pinned(world_.flat_bytes())),
        host_(as<float>(pinned_.get()), world_.layout.elements),
        total_(world_.device.allocate_array<float>(world_.layout.elements)) {}

  [[nodiscard]] LocalState local_state() const override { return {.arrays = {"error"}}; }

  [[nodiscard]] Range batches_of(std::size_t count) const override {
    return share_of(world_.communicator.rank(), world_.communicator.size(), count);
  }

  void combine(PendingGradient& gradient, const std::vector<bool>& has_rate,
               double loss_scale) override {
    const float* own = gradient.values;
    gradient = tally_all(gradient);
    std::vector<std::size_t> sent;
    for (std::size_t parameter = 0; parameter < has_rate.size(); ++parameter) {
      if (!has_rate[parameter] || !gradient.used[parameter]) continue;
      // The update will be skipped, and must leave no trace in the error.
      if (gradient.failed || !std::isfinite(gradient.squared_norms[parameter])) return;
      sent.push_back(parameter);
    }
    // In this unit, the mean over the replicas is the gradient of the mean loss. So the error stays
    // right when the loss scale, the sample size or the number of replicas changes.
    const double unit = static_cast<double>(std::max<std::int64_t>(gradient.sample_size, 1)) *
                        loss_scale / world_.communicator.size();
    const std::vector<Bytes> codes = exchange_.all_gather(encode(own, sent, 1 / unit));
    gradient.squared_norms = decode(codes, sent, unit);
  }

  std::int64_t end_update(UpdateOutcome outcome) override {
    updates_ = counted(updates_, outcome);
    if (outcome == UpdateOutcome::applied) buffers_.share(state());
    return 0;
  }

  UpdateCounts save(const SnapshotView& snapshot, StateParts parts) override {
    if (parts.sync) std::ranges::copy(error_, snapshot.sync_array(0));
    return SyncStrategy::save(snapshot, parts);
  }

  void load(const SnapshotView& snapshot, StateParts parts) override {
    SyncStrategy::load(snapshot, parts);
    if (parts.sync) {
      std::copy_n(snapshot.sync_array(0), error_.size(), error_.begin());
    } else if (parts.model) {
      std::ranges::fill(error_, 0);
    }
  }

 private:
  /// The norms are only the sums of the replicas' own, which tell whether all are finite.
  PendingGradient tally_all(const PendingGradient& own) {
    const std::size_t parameters = world_.layout.parameters.size();
    PendingGradient all{
        {.used = std::vector<bool>(parameters), .squared_norms = std::vector<double>(parameters)},
        0,
        total_.get()};
    const Tally mine{own.sample_size,
                     own.batches,
                     own.failed,
                     {own.used.begin(), own.used.end()},
                     own.squared_norms};
    for (const Bytes& message : exchange_.all_gather(futures::encode(mine))) {
      const auto theirs = futures::decode<Tally>(message);
      all.sample_size += theirs.sample_size;
      all.batches += theirs.batches;
      all.failed = all.failed || theirs.failed;
      for (std::size_t parameter = 0; parameter < theirs.used.size(); ++parameter) {
        if (theirs.used[parameter] != 0) all.used[parameter] = true;
        all.squared_norms[parameter] += theirs.squared_norms[parameter];
      }
    }
    return all;
  }

  /// `gradient` is null if this replica had no batch.
  Bytes encode(const float* gradient, const std::vector<std::size_t>& parameters, double scale) {
    if (gradient != nullptr) world_.device.copy(host_.data(), gradient, host_.size_bytes());
    world_.communicator.wait();
    const auto factor = static_cast<float>(scale);
    futures::Writer code;
    for (const std::size_t parameter : parameters) {
      const std::span error = part_of(error_, parameter);
      const std::span fresh = part_of(host_, parameter);
      for (std::size_t i = 0; gradient != nullptr && i < error.size(); ++i) {
        error[i] += factor * fresh[i];
      }
      compressor_->compress(error, code);
    }
    return code.take();
  }

  /// Leaves the sum on the device, and returns its parameters' squared norms.
  std::vector<double> decode(const std::vector<Bytes>& codes,
                             const std::vector<std::size_t>& parameters, double scale) {
    std::ranges::fill(host_, 0);
    std::vector<futures::Reader> readers(codes.begin(), codes.end());
    std::vector<double> squared_norms(world_.layout.parameters.size());
    const auto factor = static_cast<float>(scale);
    for (const std::size_t parameter : parameters) {
      const std::span sum = part_of(host_, parameter);
      for (futures::Reader& code : readers) compressor_->add(code, sum);
      double squared = 0;
      for (float& value : sum) {
        value *= factor;
        squared += static_cast<double>(value) * value;
      }
      squared_norms[parameter] = squared;
    }
    world_.device.copy(total_.get(), host_.data(), host_.size_bytes());
    return squared_norms;
  }

  [[nodiscard]] std::span<float> part_of(std::span<float> flat, std::size_t parameter) const {
    const Range elements = world_.layout.unpadded(parameter);
    return flat.subspan(elements.begin, elements.size());
  }

  std::unique_ptr<Compressor> compressor_;
  HostExchange exchange_;
  CommonBuffers buffers_;
  std::vector<float> error_;
  DeviceMemory pinned_;
  std::span<float> host_;  ///< This replica's gradient, and then the sum.
  DeviceArray<float> total_;
};

}  // namespace

std::unique_ptr<SyncStrategy> error_feedback(std::unique_ptr<Compressor> compressor,
                                             const SyncSetup& setup) {
  return std::make_unique<ErrorFeedbackStrategy>(std::move(compressor), setup);
}

}  // namespace lockstep::replica

#include "replica/gradient/noise_meter.hpp"

#include <algorithm>
#include <utility>

namespace lockstep::replica {

NoiseMeter::NoiseMeter(const Workspace& workspace)
    : workspace_(workspace),
      scales_(as<float>(workspace.communicator.allocate_replicated(workspace.flat_bytes()))),
      previous_(workspace.allocate_packed()),
      current_(workspace.allocate_packed()) {
  make_room(0, 2);  // For an update of one batch, which is paired with the one before.
}

void NoiseMeter::begin_step() {
  notes_.clear();
  shares_.total = {};
}

void NoiseMeter::make_room(std::size_t own, std::size_t pieces) {
  const std::size_t elements =
      own * workspace_.layout.elements + (pieces + 1) * workspace_.sharding.packed_elements;
  const std::size_t needed = elements / block_size + 1;
  if (needed <= capacity_) return;
  capacity_ = std::max(needed, 2 * capacity_);
  norms_.push_back(workspace_.device.allocate_array<double>(capacity_));
  pinned_norms_.push_back(workspace_.device.allocate_pinned(capacity_ * sizeof(double)));
}

void NoiseMeter::probe_batch(TreeSum& sum, std::size_t first, Term& term, std::size_t batch) {
  term.probed_at = reserve(sum, first, batch);
}

void NoiseMeter::probe_total(TreeSum& sum, std::size_t first) {
  sum.probe.output_at = reserve(sum, first, std::nullopt);
}

int NoiseMeter::reserve(TreeSum& sum, std::size_t first, std::optional<std::size_t> batch) {
  sum.probe.scales = scales_ + first;
  sum.probe.norms = norms_.back().get();
  const std::size_t at = notes_.empty() ? 0 : notes_.back().blocks.end;
  notes_.push_back({batch, {at, at + sum.count / block_size}});
  if (notes_.back().blocks.end > capacity_) throw Error("the noise meter has run out of room");
  return static_cast<int>(at);
}

void NoiseMeter::count_batch(std::size_t batch, std::int64_t sample_size) {
  share_of(batch).samples = sample_size;
}

void NoiseMeter::end_step(double loss_scale) {
  if (notes_.empty()) return;
  const std::span norms(as<double>(pinned_norms_.back().get()), notes_.back().blocks.end);
  workspace_.device.copy(norms.data(), norms_.back().get(), norms.size_bytes());
  workspace_.communicator.wait();
  for (const auto& [batch, blocks] : std::exchange(notes_, {})) {
    ExactSum& sum = batch ? share_of(*batch).squared_norm : shares_.total;
    sum.add(norms.subspan(blocks.begin, blocks.size()), 1 / (loss_scale * loss_scale));
  }
}

NormShares NoiseMeter::finish(const float* total, std::size_t batches, std::int64_t sample_size,
                              double loss_scale) {
  const std::int64_t previous_samples =
      std::exchange(previous_samples_, batches == 1 ? sample_size : 0);
  if (batches > 1) return std::exchange(shares_, {});

  // Both norms are taken again, since the scales may have changed in between.
  clear();
  begin_step();
  for (const Bucket& bucket : workspace_.sharding.buckets) {
    if (bucket.owned.empty()) continue;
    float* now = current_.get() + bucket.packed_offset;
    float* before = previous_.get() + bucket.packed_offset;
    workspace_.device.blend(
        {{{total + workspace_.total_offset(bucket)}}, {now, 1 / loss_scale}, bucket.owned.size()},
        Stream::compute);
    if (previous_samples == 0) continue;
    TreeSum pair{{{before, 0}, {now, 1}}, before, bucket.owned.size()};
    for (const std::size_t i : {0, 1}) probe_batch(pair, bucket.owned.begin, pair.terms[i], i);
    probe_total(pair, bucket.owned.begin);
    workspace_.device.sum(pair, Stream::compute);
  }
  std::swap(previous_, current_);
  end_step(1);
  if (previous_samples > 0 && workspace_.communicator.rank() == 0) {
    count_batch(0, previous_samples);
    count_batch(1, sample_size);
  }
  return std::exchange(shares_, {});
}

NormShares::Batch& NoiseMeter::share_of(std::size_t batch) {
  if (batch >= shares_.batches.size()) shares_.batches.resize(batch + 1);
  return shares_.batches[batch];
}

void NoiseMeter::save(const SnapshotView& snapshot) const {
  workspace_.copy_shards(snapshot.noise_scales(), scales_);
  workspace_.unpack(snapshot.previous_gradient(), previous_.get());
  if (workspace_.communicator.rank() == 0) *snapshot.previous_samples() = previous_samples_;
}

void NoiseMeter::load(const SnapshotView& snapshot) {
  workspace_.copy_shards(scales_, snapshot.noise_scales());
  workspace_.pack(previous_.get(), snapshot.previous_gradient());
  previous_samples_ = *snapshot.previous_samples();
  publish_scales();
}

void NoiseMeter::forget_previous() {
  workspace_.device.zero(previous_.get(), workspace_.sharding.packed_elements * sizeof(float));
  previous_samples_ = 0;
}

}  // namespace lockstep::replica

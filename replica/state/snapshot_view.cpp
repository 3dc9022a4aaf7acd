#include "replica/state/snapshot_view.hpp"

namespace lockstep::replica {
namespace {

/// The machines of a cluster must agree on the layout, whatever the size of their own pages.
constexpr std::size_t largest_page = 64 << 10;

}  // namespace

SnapshotView::Offsets::Offsets(const Layout& layout, const Contents& contents)
    : array(layout.elements * sizeof(float)),
      average(moment(contents.optimizer.moments)),
      sync(average + (contents.optimizer.average ? array : 0)),
      noise(sync + contents.local.arrays.size() * array),
      buffers(noise + (contents.noise ? 2 * array : 0)),
      steps(buffers + layout.buffer_bytes),
      previous_samples(steps + layout.parameters.size() * sizeof(std::int64_t)),
      end(round_up(previous_samples + sizeof(std::int64_t), largest_page)) {}

SnapshotView::SnapshotView(futures::SharedSegment& segment, const Layout& layout,
                           const Contents& contents, const ProcessGroup& group)
    : offsets_(layout, contents),
      mapping_(segment.map(contents.local.any() ? group.rank * offsets_.end : 0, offsets_.end)),
      index_{.bytes = offsets_.end,
             .copies = contents.local.any() ? group.size : 1,
             .diverged = contents.local.optimizer} {
  for (std::size_t i = 0; i < layout.parameters.size(); ++i) {
    const TensorSpec& parameter = layout.spec.parameters[i];
    const std::size_t offset = layout.parameters[i].begin * sizeof(float);
    index_.model.push_back({parameter, offset});
    if (contents.optimizer.average) {
      index_.optimizer.push_back(
          {{parameter.name + ".average", parameter.shape}, offsets_.average + offset});
    }

    if (!contents.optimizer.names[i]) continue;
    index_.optimizer.push_back(
        {{parameter.name + ".step", {}, DType::i64}, offsets_.steps + i * sizeof(std::int64_t)});
    const std::vector<std::string>& moments = *contents.optimizer.names[i];
    for (std::size_t which = 0; which < moments.size(); ++which) {
      index_.optimizer.push_back({{parameter.name + "." + moments[which], parameter.shape},
                                  offsets_.moment(which) + offset});
    }
  }
  for (std::size_t i = 0; i < layout.buffer_offsets.size(); ++i) {
    index_.model.push_back({layout.spec.buffers[i], offsets_.buffers + layout.buffer_offsets[i]});
  }
  if (contents.local.any()) list_local(layout, contents.local);
  if (contents.noise) list_noise(layout);
}

std::vector<Range> SnapshotView::share_of(const Workspace& shard_group, StateParts parts,
                                          bool saves) const {
  std::vector<Range> share;
  const auto add_arrays = [&](std::size_t begin, std::size_t end) {
    for (std::size_t array = begin; array < end; array += offsets_.array) {
      shard_group.for_each_owned([&](Range mine, std::size_t /*packed*/) {
        share.push_back({array + mine.begin * sizeof(float), array + mine.end * sizeof(float)});
      });
    }
  };
  const bool repeats_rank_0 = saves && index_.copies > 1 && !index_.diverged;
  if (parts.model && !repeats_rank_0) add_arrays(0, offsets_.array);
  if (parts.optimizer && !repeats_rank_0) add_arrays(offsets_.array, offsets_.sync);
  if (parts.sync) add_arrays(offsets_.sync, offsets_.noise);
  if (parts.noise) add_arrays(offsets_.noise, offsets_.buffers);
  if (!saves || index_.diverged) share.push_back({offsets_.buffers, offsets_.end});
  return share;
}

std::span<std::byte> SnapshotView::bytes(Range range) const {
  if (range.begin > range.end || range.end > offsets_.end) throw Error("outside the snapshot");
  return {mapping_.data() + range.begin, range.size()};
}

void SnapshotView::list_noise(const Layout& layout) {
  index_.noise.push_back({{"previous_samples", {}, DType::i64}, offsets_.previous_samples});
  for (const auto& [parameter, offset] : std::span(index_.model).first(layout.parameters.size())) {
    index_.noise.push_back({{parameter.name + ".scale", parameter.shape}, offsets_.noise + offset});
    index_.noise.push_back({{parameter.name + ".previous_gradient", parameter.shape},
                            offsets_.noise + offsets_.array + offset});
  }
}

void SnapshotView::list_local(const Layout& layout, const LocalState& local) {
  const auto list = [this](Placement placement, std::string_view prefix) {
    placement.tensor.name.insert(0, prefix);
    index_.local.push_back(std::move(placement));
  };
  for (const Placement& placement : index_.optimizer) {
    if (local.optimizer) list(placement, "optimizer/");
  }
  for (std::size_t i = 0; i < layout.parameters.size(); ++i) {
    const auto& [parameter, offset] = index_.model[i];
    if (local.weights) list(index_.model[i], "model/");
    for (std::size_t which = 0; which < local.arrays.size(); ++which) {
      list({{parameter.name + "." + local.arrays[which], parameter.shape},
            offsets_.sync + which * offsets_.array + offset},
           sync_prefix);
    }
  }
}

}  // namespace lockstep::replica

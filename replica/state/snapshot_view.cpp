#include "replica/state/snapshot_view.hpp"

#include <unistd.h>

#include "replica/backend/device.hpp"
#include "replica/optimizer/optimizer_rules.hpp"

namespace lockstep::replica {

namespace {

std::size_t whole_pages(std::size_t bytes) {
  const std::size_t page = ::sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) / page * page;
}

}  // namespace

SnapshotView::Offsets::Offsets(const Layout& layout, const rpc::Join& options,
                               std::size_t sync_arrays)
    : array(layout.elements * sizeof(float)),
      average(moment(moment_count(options.grouping))),
      sync(average + (options.grouping.average_decay > 0 ? array : 0)),
      noise(sync + sync_arrays * array),
      buffers(noise + (options.measures_noise ? 2 * array : 0)),
      steps(buffers + layout.buffer_bytes),
      previous_samples(steps + layout.parameters.size() * sizeof(std::int64_t)),
      end(whole_pages(previous_samples + sizeof(std::int64_t))) {}

SnapshotView::SnapshotView(futures::SharedSegment& segment, const Layout& layout,
                           const rpc::Join& options, const LocalState& own,
                           const ProcessGroup& group)
    : offsets_(layout, options, own.arrays.size()),
      mapping_(segment.map(own.optimizer ? group.rank * offsets_.end : 0, offsets_.end)),
      index_{.bytes = offsets_.end, .copies = own.optimizer ? group.size : 1} {
  const rpc::Grouping& grouping = options.grouping;
  for (std::size_t i = 0; i < layout.parameters.size(); ++i) {
    const TensorSpec& parameter = layout.spec.parameters[i];
    const std::size_t offset = layout.parameters[i].begin * sizeof(float);
    index_.model.push_back({parameter, offset});
    if (grouping.average_decay > 0) {
      index_.optimizer.push_back(
          {{parameter.name + ".average", parameter.shape}, offsets_.average + offset});
    }

    const rpc::Group& group = grouping.groups[grouping.group_of[i]];
    if (group.frozen) continue;
    index_.optimizer.push_back(
        {{parameter.name + ".step", {}, DType::i64}, offsets_.steps + i * sizeof(std::int64_t)});
    const std::vector<std::string> moments = moment_names(group.optimizer);
    for (std::size_t which = 0; which < moments.size(); ++which) {
      index_.optimizer.push_back({{parameter.name + "." + moments[which], parameter.shape},
                                  offsets_.moment(which) + offset});
    }
  }
  for (std::size_t i = 0; i < layout.buffer_offsets.size(); ++i) {
    index_.model.push_back({layout.spec.buffers[i], offsets_.buffers + layout.buffer_offsets[i]});
  }
  if (own.optimizer) list_own(layout, own);
  if (options.measures_noise) list_noise(layout);
}

void SnapshotView::list_noise(const Layout& layout) {
  index_.noise.push_back({{"previous_samples", {}, DType::i64}, offsets_.previous_samples});
  for (const auto& [parameter, offset] : std::span(index_.model).first(layout.parameters.size())) {
    index_.noise.push_back({{parameter.name + ".scale", parameter.shape}, offsets_.noise + offset});
    index_.noise.push_back({{parameter.name + ".previous_gradient", parameter.shape},
                            offsets_.noise + offsets_.array + offset});
  }
}

void SnapshotView::list_own(const Layout& layout, const LocalState& own) {
  const auto list = [this](rpc::Placement placement, std::string_view prefix) {
    placement.tensor.name.insert(0, prefix);
    index_.own.push_back(std::move(placement));
  };
  for (const rpc::Placement& placement : index_.optimizer) list(placement, "optimizer/");
  for (std::size_t i = 0; i < layout.parameters.size(); ++i) {
    const auto& [parameter, offset] = index_.model[i];
    if (own.weights) list(index_.model[i], "model/");
    for (std::size_t which = 0; which < own.arrays.size(); ++which) {
      list({{parameter.name + "." + own.arrays[which], parameter.shape},
            offsets_.sync + which * offsets_.array + offset},
           rpc::sync_prefix);
    }
  }
}

float* SnapshotView::weights() const { return as<float>(mapping_.data()); }

float* SnapshotView::moment(std::size_t which) const {
  return as<float>(mapping_.data() + offsets_.moment(which));
}

float* SnapshotView::average() const { return as<float>(mapping_.data() + offsets_.average); }

float* SnapshotView::sync_array(std::size_t which) const {
  return as<float>(mapping_.data() + offsets_.sync + which * offsets_.array);
}

std::byte* SnapshotView::buffers() const { return mapping_.data() + offsets_.buffers; }

std::int64_t* SnapshotView::steps() const {
  return as<std::int64_t>(mapping_.data() + offsets_.steps);
}

float* SnapshotView::noise_scales() const { return as<float>(mapping_.data() + offsets_.noise); }

float* SnapshotView::previous_gradient() const {
  return as<float>(mapping_.data() + offsets_.noise + offsets_.array);
}

std::int64_t* SnapshotView::previous_samples() const {
  return as<std::int64_t>(mapping_.data() + offsets_.previous_samples);
}

}  // namespace lockstep::replica

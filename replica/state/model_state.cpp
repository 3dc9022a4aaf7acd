#include "replica/state/model_state.hpp"

#include <algorithm>
#include <utility>

#include "replica/state/checksum.hpp"

namespace lockstep::replica {

ModelState::ModelState(const Workspace& workspace, bool in_stages, Encoding encoding)
    : workspace_(workspace),
      encoding_(encoding),
      weights_(as<float>(workspace.communicator.allocate_replicated(workspace.flat_bytes()))),
      rounded_(encoding == Encoding::fp32
                   ? nullptr
                   : as<std::uint16_t>(
                         workspace.communicator.allocate_replicated(workspace.flat_bytes() / 2))),
      buffers_(workspace.communicator.allocate_replicated(workspace.layout.buffer_bytes)),
      working_buffers_(workspace.device.allocate(workspace.layout.buffer_bytes)),
      proposed_buffers_(workspace.device.allocate(workspace.layout.buffer_bytes)),
      stages_(in_stages
                  ? std::min(workspace.sharding.buckets.size(), Communicator::max_open_gathers)
                  : 1),
      awaited_(stages_.size()) {
  const std::span buckets = workspace.sharding.buckets;
  const int count = static_cast<int>(stages_.size());
  for (int i = 0; i < count; ++i) {
    // Buckets are listed from the last parameters to the first.
    const Range part = Range{0, buckets.size()}.part(count - 1 - i, count);
    const std::span own = buckets.subspan(part.begin, part.size());
    stages_[i] = {own.back().elements.begin, rounded_ != nullptr
                                                 ? workspace.shards_in(own, rounded_)
                                                 : workspace.shards_in(own, weights_)};
  }
  if (workspace.layout.buffer_bytes > 0) {
    stages_.front().contributions.push_back({0, buffers_, workspace.layout.buffer_bytes});
  }
}

ModelMemory ModelState::memory() const {
  ModelMemory memory = workspace_.layout.memory(weights_, working_buffers_.get());
  if (rounded_ == nullptr) return memory;
  for (const float* exact : std::exchange(memory.parameters, {})) {
    memory.rounded.push_back(rounded_ + (exact - weights_));
  }
  return memory;
}

void ModelState::reset_buffers() {
  await_stages(1);
  workspace_.device.copy(working_buffers_.get(), buffers_, workspace_.layout.buffer_bytes);
}

void ModelState::propose_buffers() {
  workspace_.device.copy(proposed_buffers_.get(), working_buffers_.get(),
                         workspace_.layout.buffer_bytes);
}

float* ModelState::begin_change() {
  await_all();
  workspace_.communicator.fence();
  return weights_;
}

void ModelState::accept_buffers() {
  if (!keeps_buffers()) return;
  workspace_.device.copy(buffers_, proposed_buffers_.get(), workspace_.layout.buffer_bytes);
}

void ModelState::round() { workspace_.round(rounded(), weights_, {0, workspace_.layout.elements}); }

void ModelState::publish() {
  for (Stage& stage : stages_) {
    stage.gather = workspace_.communicator.start_gather(stage.contributions);
  }
  awaited_ = 0;
}

void ModelState::await(std::size_t parameter) {
  const Layout& layout = workspace_.layout;
  const std::size_t end = layout.parameters[layout.checked("await_weights", parameter)].end;
  await_stages(std::ranges::lower_bound(stages_, end, {}, &Stage::first_element) - stages_.begin());
}

void ModelState::await_stages(std::size_t count) {
  if (count <= awaited_) return;
  workspace_.communicator.await_gather(stages_[count - 1].gather);
  awaited_ = count;
}

std::uint64_t ModelState::checksum() {
  await_all();
  const void* array = rounded_ != nullptr ? static_cast<void*>(rounded_) : weights_;
  return checksum_of(workspace_, array, workspace_.layout.elements * width_of(encoding_));
}

void ModelState::save(const SnapshotView& snapshot) const {
  workspace_.copy_shards(snapshot.weights(), weights_);
  if (keeps_buffers()) {
    workspace_.device.copy(snapshot.buffers(), buffers_, workspace_.layout.buffer_bytes);
  }
}

void ModelState::load(const SnapshotView& snapshot) {
  workspace_.copy_shards(begin_change(), snapshot.weights());
  if (keeps_buffers()) {
    workspace_.device.copy(buffers_, snapshot.buffers(), workspace_.layout.buffer_bytes);
  }
  round();
  publish();
  await_all();
}

}  // namespace lockstep::replica

#include "replica/calls/replica.hpp"

#include <malloc.h>

namespace lockstep::replica {
namespace {

std::unique_ptr<SyncStrategy> strategy_for(const rpc::Join& options, const Workspace& world,
                                           const Extensions& extensions, const Model& model) {
  const rpc::SyncPlan& plan = options.sync;
  const Codec codec = Codec::of(plan.compression, plan.premultiplier / world.communicator.size());
  const SyncSetup setup{world, options.rendezvous.reduction, options.precision, codec, extensions,
                        model};
  if (plan.compression == Compression::top_k) return error_feedback(top_k(plan.topk_ratio), setup);
  if (plan.compression == Compression::one_bit) return error_feedback(one_bit(), setup);
  return std::visit([&](const auto& chosen) { return make_strategy(chosen, setup); },
                    plan.strategy);
}

}  // namespace

Replica::Replica(Device& device, std::unique_ptr<Communicator> communicator,
                 std::unique_ptr<Model> model, futures::SharedSegment& snapshot,
                 const rpc::Join& options)
    : communicator_(std::move(communicator)),
      world_(device, *communicator_, model->spec(), options.rendezvous.bucket_bytes),
      extensions_(model->extensions()),
      sync_(strategy_for(options, world_, extensions_, *model)),
      state_(sync_->state()),
      snapshot_(snapshot, world_.layout,
                {optimizer_arrays(options.grouping), sync_->local_state(), options.measures_noise},
                communicator_->group()),
      meter_(options.measures_noise ? std::make_unique<NoiseMeter>(world_) : nullptr),
      reducer_(sync_->shard_group(),
               meter_ ? ordered_summation(world_, meter_.get()) : sync_->make_summation(),
               options.measures_noise),
      model_(std::move(model)),
      optimizer_(sync_->shard_group(), options.grouping, extensions_.optimizers),
      exchange_(world_),
      timeline_(*communicator_, options.profiled),
      loss_scaler_(options.loss_scaling) {
  if (extensions_.before_step) hook_.emplace(sync_->shard_group(), extensions_.before_step);
  if (communicator_->rank() == 0) {
    model_->initialize(world_.layout.memory(snapshot_.weights(), snapshot_.buffers()));
    if (!constants_.places().empty()) model_->initialize_constants(constants_.places());
  }
  ModelMemory memory = state_.memory();
  memory.constants = constants_.places();
  model_->bind(memory);
  ::malloc_trim(0);  // The model has no more use for the tensors that it was built with.
}

Replica::~Replica() {
  // Freeing a GPU's memory waits for its queued work too, but without a deadline.
  try {
    communicator_->wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that has aborted the work.
  }
}

void Replica::reserve(const rpc::Reserve& request) {
  reducer_.reserve(sync_->batches_of(request.batches).size());
}

rpc::SaveReply Replica::save_checkpoint(const rpc::SaveCheckpoint& request) {
  const StateParts parts = request.parts;
  sync_->hide_mean();
  communicator_->wait();
  ::malloc_trim(0);  // The memory that is kept for the next batch makes room for the snapshot.
  const UpdateCounts updates = sync_->save(snapshot_, parts);
  if (parts.optimizer) optimizer_.save(snapshot_);
  if (parts.noise && meter_) meter_->save(snapshot_);
  communicator_->wait();
  const bool common_weights = parts.model && !snapshot_.index().diverged;
  return {{seed_, updates, loss_scaler_.scale()}, common_weights ? state_.checksum() : 0};
}

void Replica::load_checkpoint(const rpc::LoadCheckpoint& request) {
  const auto& [parts, position] = request;
  zero_grad({});
  sync_->hide_mean();
  communicator_->wait();
  if (parts.optimizer) {
    optimizer_.load(snapshot_);
  } else if (parts.model && optimizer_.average() != nullptr) {
    optimizer_.average()->load(snapshot_.weights());
  }
  sync_->load(snapshot_, parts);
  if (parts.noise) {
    meter_->load(snapshot_);
  } else if (meter_) {
    meter_->forget_previous();
    renew_preconditioner();
  }
  if (position) {
    seed_ = position->seed;
    sync_->set_updates(position->updates);
    loss_scaler_.restore(position->loss_scale);
  }
  communicator_->wait();
}

Bytes Replica::read_share(const rpc::ReadShare& request) {
  Bytes contents;
  for (const Range range : request.ranges) {
    const ByteView part = snapshot_.bytes(range);
    contents.insert(contents.end(), part.begin(), part.end());
  }
  return contents;
}

void Replica::write_share(const rpc::WriteShare& request) {
  ByteView rest = request.contents;
  for (const Range range : request.ranges) {
    if (range.size() > rest.size()) throw Error("a part of the snapshot is cut short");
    std::ranges::copy(rest.first(range.size()), snapshot_.bytes(range).begin());
    rest = rest.subspan(range.size());
  }
}

}  // namespace lockstep::replica

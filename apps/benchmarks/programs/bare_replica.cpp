#include "apps/benchmarks/programs/bare_replica.hpp"

#include "replica/backend/backend.hpp"
#include "replica/backend/cuda/nccl_communicator.hpp"
#include "replica/calls/replica.hpp"

namespace lockstep::benchmarks {
namespace {

rpc::Join options_for(const Model& model, int ranks) {
  return {.rendezvous = {.replicas = ranks, .bucket_bytes = rpc::gpu_bucket_bytes},
          .grouping = {{{Adam{}}}, std::vector<std::size_t>(model.spec().parameters.size())},
          .precision = Precision::bf16};
}

}  // namespace

struct BareReplica::Parts {
  Parts(std::unique_ptr<Model> model, int ranks)
      : group{0, ranks, &shared, &abort_flag, std::chrono::minutes(1)},
        options(options_for(*model, ranks)),
        replica(*device,
                std::make_unique<replica::cuda::NcclCommunicator>(
                    device, group, std::vector<Bytes>{replica::make_unique_id()}),
                std::move(model), snapshot, options) {}

  futures::SharedSegment flag_segment{"abort"};
  futures::SharedSegment snapshot{"snapshot"};
  futures::SharedAbortFlag abort_flag{flag_segment};
  replica::SegmentMemory shared{futures::SharedSegment("exchange")};
  replica::ProcessGroup group;
  std::shared_ptr<replica::cuda::CudaDevice> device =
      std::make_shared<replica::cuda::CudaDevice>(0);
  rpc::Join options;
  replica::Replica replica;
};

BareReplica::BareReplica(std::unique_ptr<Model> model, int ranks)
    : parts_(std::make_unique<Parts>(std::move(model), ranks)) {
  parts_->replica.load_checkpoint({.parts = {.model = true}});
}

BareReplica::~BareReplica() = default;

void BareReplica::forward(const Batch& batch) {
  parts_->replica.prepare_batch({batch, 0});
  parts_->replica.forward({std::vector<rpc::BatchId>(parts_->group.size)});
}

void BareReplica::update() { parts_->replica.update({{1e-4}}); }

}  // namespace lockstep::benchmarks

#pragma once

#include <array>
#include <memory>
#include <vector>

#include "replica/backend/communicator.hpp"
#include "replica/backend/cuda/cuda_device.hpp"
#include "replica/backend/cuda/nccl_session.hpp"

namespace lockstep::replica::cuda {

/// Moves data with NCCL. Exchanges take turns on the exchange streams, and gathers keep to the
/// first. Only `reduce_scatter` lets NCCL add anything, since its order of addition depends on the
/// number of ranks.
class NcclCommunicator final : public Communicator {
 public:
  /// It has an exchange stream for each id.
  NcclCommunicator(std::shared_ptr<CudaDevice> device, const ProcessGroup& group,
                   const std::vector<Bytes>& unique_ids);
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override;

  std::byte* allocate_replicated(std::size_t bytes) override;
  void fence() override {}
  Gather start_gather(std::span<const Contribution> contributions) override;
  void await_gather(Gather gather) override;
  float* add_exchange_buffer(std::size_t elements) override;
  void reserve_inbox(std::size_t elements) override;
  void offer() override;
  [[nodiscard]] bool offers_are_in() const override { return true; }
  Received exchange(std::span<const Transfer> transfers) override;
  Received exchange_locally(std::span<const Transfer> transfers) override;
  Received reduce_scatter(std::span<const Range> shards) override;
  void wait() override;
  void wait_for_compute() override;

 private:
  /// It goes with the NCCL communicator of the same number. One communicator would run its
  /// operations one after another, whichever streams they were on.
  struct ExchangeStream {
    std::size_t number = 0;
    cudaStream_t handle = nullptr;
    float* inbox = nullptr;
  };

  void connect_peers();
  void queue_gather(std::span<const Contribution> contributions, ncclComm_t comm) const;

  std::shared_ptr<CudaDevice> device_;
  cudaStream_t compute_stream_;
  std::vector<ExchangeStream> streams_;
  std::size_t inbox_elements_ = 0;
  Event event_;
  std::array<Event, max_open_gathers> gathered_;  ///< Used in turn.
  Gather gathers_ = 0;
  std::size_t offers_ = 0;
  std::size_t exchanges_ = 0;
  std::vector<DeviceMemory> memory_;
  std::vector<float*> buffers_;
  /// Last, so that it is aborted before any memory is freed: freeing waits for NCCL's kernels.
  NcclSession nccl_;
};

}  // namespace lockstep::replica::cuda

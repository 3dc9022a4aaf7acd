#include "replica/backend/cuda/nccl_communicator.hpp"

#include <algorithm>
#include <exception>

namespace lockstep::replica::cuda {
namespace {

/// Whether the list begins with equal parts of one array, one for each rank and in their order.
bool begins_with_equal_shards(std::span<const Contribution> list, int ranks) {
  if (std::ssize(list) < ranks) return false;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto& [owner, data, bytes] = list[rank];
    if (owner != rank || bytes != list[0].bytes ||
        data != static_cast<std::byte*>(list[0].data) + rank * bytes) {
      return false;
    }
  }
  return true;
}

}  // namespace

NcclCommunicator::NcclCommunicator(std::shared_ptr<CudaDevice> device, const ProcessGroup& group,
                                   const std::vector<Bytes>& unique_ids)
    : Communicator(group),
      device_(std::move(device)),
      compute_stream_(device_->stream(Stream::compute)),
      nccl_(group, unique_ids) {
  for (std::size_t number = 0; number < unique_ids.size(); ++number) {
    streams_.push_back({number, device_->stream(exchange_stream(number))});
  }
  if (size() > 1) connect_peers();
  nccl_.end_start_up();
}

/// NCCL connects two ranks, and allocates for them, at their first send. While it does, even a poll
/// can block, so no deadline of ours would hold. This makes that part of start-up, and the
/// replicas' environment does the same for the collectives.
void NcclCommunicator::connect_peers() {
  auto* words = as<float>(allocate_replicated(2 * sizeof(float) * size()));
  float* arrived = words + size();
  for (const ExchangeStream& stream : streams_) {
    event_.order(compute_stream_, stream.handle);
    nccl_.run_group("connect", stream.number, [&](ncclComm_t comm) {
      for (int peer = 0; peer < size(); ++peer) {
        if (peer == rank()) continue;
        nccl_.require(ncclSend(words, 1, ncclFloat, peer, comm, stream.handle), "connect");
        nccl_.require(ncclRecv(arrived + peer, 1, ncclFloat, peer, comm, stream.handle), "connect");
      }
    });
  }
  wait();
}

NcclCommunicator::~NcclCommunicator() {
  // After a failure the peers are not about to finalize, and the session aborts.
  if (std::uncaught_exceptions() > 0) return;
  try {
    wait();
    nccl_.finalize();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the session aborts instead.
  }
}

std::byte* NcclCommunicator::allocate_replicated(std::size_t bytes) {
  return memory_.emplace_back(device_->allocate(bytes)).get();
}

float* NcclCommunicator::add_exchange_buffer(std::size_t elements) {
  return buffers_.emplace_back(as<float>(allocate_replicated(elements * sizeof(float))));
}

Communicator::Gather NcclCommunicator::start_gather(std::span<const Contribution> contributions) {
  count_traffic(contributions);
  cudaStream_t stream = streams_.front().handle;
  event_.order(compute_stream_, stream);
  for (const ExchangeStream& other : std::span(streams_).subspan(1)) {
    event_.order(other.handle, stream);
  }
  if (!contributions.empty() && size() > 1) {
    nccl_.run_group("gather", 0, [&](ncclComm_t comm) { queue_gather(contributions, comm); });
  }
  gathered_[++gathers_ % max_open_gathers].record(stream);
  return gathers_;
}

void NcclCommunicator::queue_gather(std::span<const Contribution> contributions,
                                    ncclComm_t comm) const {
  cudaStream_t stream = streams_.front().handle;
  for (std::span rest = contributions; !rest.empty();) {
    const auto& [owner, data, bytes] = rest.front();
    const bool equal = begins_with_equal_shards(rest, size());
    nccl_.require(equal ? ncclAllGather(rest[rank()].data, data, bytes, ncclUint8, comm, stream)
                        : ncclBroadcast(data, data, bytes, ncclUint8, owner, comm, stream),
                  "gather");
    rest = rest.subspan(equal ? size() : 1);
  }
}

void NcclCommunicator::await_gather(Gather gather) {
  gathered_[gather % max_open_gathers].hold(compute_stream_);
}

void NcclCommunicator::offer() {
  device_->select();
  event_.order(compute_stream_, streams_[offers_++ % streams_.size()].handle);
}

Received NcclCommunicator::exchange(std::span<const Transfer> transfers) {
  Received received = exchange_locally(transfers);
  ++exchanges_;
  return received;
}

/// NCCL does not care where a peer is.
Received NcclCommunicator::exchange_locally(std::span<const Transfer> transfers) {
  std::size_t incoming = 0;
  for (const Transfer& transfer : transfers) {
    if (transfer.to == rank() && transfer.from != rank()) incoming += transfer.elements.size();
  }
  count_traffic(incoming * sizeof(float));
  reserve_inbox(incoming);
  const ExchangeStream& stream = streams_[exchanges_ % streams_.size()];
  float* next = stream.inbox;

  // Both ends walk the same list, so the sends and receives between two ranks match in order.
  Received received{exchange_stream(stream.number)};
  const auto queue = [&](ncclComm_t comm) {
    for (const auto& [from, to, buffer, elements] : transfers) {
      const float* mine = buffers_[buffer] + elements.begin;
      const std::size_t count = elements.size();
      if (from == rank() && to == rank()) {
        received.arrays.push_back(mine);
      } else if (from == rank()) {
        nccl_.require(ncclSend(mine, count, ncclFloat, to, comm, stream.handle), "send");
      } else if (to == rank()) {
        nccl_.require(ncclRecv(next, count, ncclFloat, from, comm, stream.handle), "receive");
        received.arrays.push_back(next);
        next += count;
      }
    }
  };
  size() > 1 ? nccl_.run_group("exchange", stream.number, queue) : queue(nullptr);
  return received;
}

/// Both forms work in place. Unequal shards need the all-reduce, which moves twice the bytes.
Received NcclCommunicator::reduce_scatter(std::span<const Range> shards) {
  const Range all{shards.front().begin, shards.back().end};
  const std::size_t count = shards[rank()].size();
  const bool equal = std::ranges::count(shards, count, &Range::size) == size();
  count_traffic((equal ? count : 2 * all.size() / size()) * (size() - 1) * sizeof(float));
  float* whole = buffers_.front() + all.begin;
  float* mine = buffers_.front() + shards[rank()].begin;
  const ExchangeStream& stream = streams_[exchanges_++ % streams_.size()];
  if (size() == 1) return {exchange_stream(stream.number), {mine}};
  nccl_.run_group("add gradients", stream.number, [&](ncclComm_t comm) {
    nccl_.require(
        equal ? ncclReduceScatter(whole, mine, count, ncclFloat, ncclSum, comm, stream.handle)
              : ncclAllReduce(whole, whole, all.size(), ncclFloat, ncclSum, comm, stream.handle),
        "add gradients");
  });
  return {exchange_stream(stream.number), {mine}};
}

void NcclCommunicator::wait() {
  for (const ExchangeStream& stream : streams_) event_.order(stream.handle, compute_stream_);
  wait_for_compute();
}

void NcclCommunicator::wait_for_compute() {
  event_.record(compute_stream_);
  nccl_.wait_until("finish", [this] { return event_.done(); });
}

/// One inbox serves all of a stream's buckets: the sums that read it are on the same stream as the
/// next receive.
void NcclCommunicator::reserve_inbox(std::size_t elements) {
  if (elements <= inbox_elements_) return;
  // The old ones are kept, since freeing them would block behind the collectives in flight.
  const std::size_t room = std::max(elements, 2 * inbox_elements_);
  for (ExchangeStream& stream : streams_) {
    DeviceMemory memory = CudaDevice::allocate_uncleared(room * sizeof(float));
    stream.inbox = as<float>(memory_.emplace_back(std::move(memory)).get());
  }
  inbox_elements_ = room;
}

}  // namespace lockstep::replica::cuda

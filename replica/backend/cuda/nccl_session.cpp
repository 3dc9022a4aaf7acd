#include "replica/backend/cuda/nccl_session.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "replica/backend/device.hpp"

namespace lockstep::replica::cuda {
namespace {

using Clock = std::chrono::steady_clock;

/// A poll that has gone on for longer than any update should stops hogging its core.
constexpr std::chrono::seconds busy_wait{1};

}  // namespace

NcclSession::NcclSession(const ProcessGroup& group, const std::vector<Bytes>& unique_ids)
    : group_(group),
      timeout_(group.start_up_timeout),
      progress_(as<std::atomic<std::uint64_t>>(
                    group.shared->allocate(group.size * sizeof(std::uint64_t))),
                group.size) {
  guarded([&] {
    for (const Bytes& id : unique_ids) connect(id);
  });
}

void NcclSession::connect(ByteView unique_id) {
  ncclUniqueId id;
  if (unique_id.size() != sizeof id) throw Error("the NCCL id has the wrong size");
  std::memcpy(&id, unique_id.data(), sizeof id);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;

  ++progress_[group_.rank];
  ncclComm_t comm = nullptr;
  const ncclResult_t status = ncclCommInitRankConfig(&comm, group_.size, id, group_.rank, &config);
  if (comm != nullptr) comms_.push_back(comm);
  require(status, "connect");
  poll("connect");
}

void NcclSession::run_group(std::string_view action, std::size_t communicator,
                            const std::function<void(ncclComm_t)>& operations) {
  guarded([&] {
    ++progress_[group_.rank];
    require(ncclGroupStart(), action);
    try {
      operations(comms_[communicator]);
    } catch (...) {
      ncclGroupEnd();
      throw;
    }
    require(ncclGroupEnd(), action);
    // While a group is in progress its kernels may not be on the stream yet, so nothing may follow.
    poll(action);
  });
}

void NcclSession::require(ncclResult_t status, std::string_view action) const {
  if (status == ncclSuccess || status == ncclInProgress) return;
  // A lost peer can show as a network error here, but it is the loss that should be reported.
  group_.abort_flag->throw_if_raised();
  throw Error(fmt::format("NCCL cannot {}: {}; {}", action, ncclGetErrorString(status),
                          ncclGetLastError(comms_.empty() ? nullptr : comms_.front())));
}

void NcclSession::wait_until(std::string_view action, const std::function<bool()>& done) {
  guarded([&] { poll(action, done); });
}

void NcclSession::finalize() {
  guarded([this] {
    while (!comms_.empty()) {
      require(ncclCommFinalize(comms_.back()), "shut down");
      poll("shut down");
      ncclCommDestroy(comms_.back());
      comms_.pop_back();
    }
  });
}

/// An abort may wait for the whole device, and so for another communicator's kernels, unless they
/// are aborted as a group.
void NcclSession::abort() {
  aborted_ = true;
  const bool several = comms_.size() > 1;
  if (several) ncclGroupStart();
  for (ncclComm_t comm : std::exchange(comms_, {})) ncclCommAbort(comm);
  if (several) ncclGroupEnd();
}

void NcclSession::guarded(const std::function<void()>& calls) {
  if (aborted_) throw futures::Aborted();
  try {
    calls();
  } catch (...) {
    abort();
    throw;
  }
}

bool NcclSession::in_progress(std::string_view action) const {
  return std::ranges::any_of(comms_, [&](ncclComm_t comm) {
    ncclResult_t state = ncclSuccess;
    require(ncclCommGetAsyncError(comm, &state), action);
    require(state, action);
    return state == ncclInProgress;
  });
}

void NcclSession::poll(std::string_view action, const std::function<bool()>& done) const {
  const Clock::time_point start = Clock::now();
  while (in_progress(action) || (done && !done())) {
    group_.abort_flag->throw_if_raised();
    const Clock::duration waited = Clock::now() - start;
    if (waited > timeout_) time_out(action);
    if (waited > busy_wait) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::this_thread::yield();
  }
}

void NcclSession::time_out(std::string_view action) const {
  int laggard = group_.rank;
  for (int peer = group_.machine().begin; peer < group_.machine().end; ++peer) {
    if (progress_[peer] < progress_[laggard]) laggard = peer;
  }
  if (laggard != group_.rank) throw futures::Stalled(laggard);
  throw Error(fmt::format("NCCL did not {} within {:g} s", action,
                          std::chrono::duration<double>(timeout_).count()));
}

}  // namespace lockstep::replica::cuda

#pragma once

#include <nccl.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "lockstep/bytes.hpp"
#include "replica/backend/process_group.hpp"

namespace lockstep::replica::cuda {

/// Owns NCCL communicators over the same ranks, from their set-up to their end.
///
/// A dead peer makes NCCL hang without an error. So they are non-blocking, and every wait is a poll
/// that also watches the abort flag and the clock. Any failure aborts them all, which ends the
/// kernels that still wait for a peer, and all later calls throw `futures::Aborted`.
class NcclSession {
 public:
  /// Makes a communicator for each id, and returns once all ranks have come.
  NcclSession(const ProcessGroup& group, const std::vector<Bytes>& unique_ids);
  NcclSession(const NcclSession&) = delete;
  NcclSession& operator=(const NcclSession&) = delete;
  ~NcclSession() { abort(); }

  /// From here on a wait may take the process group's timeout, and no longer that of start-up.
  void end_start_up() { timeout_ = group_.timeout; }

  /// Queues the operations as one group, and returns once they are on their stream. `operations`
  /// passes what NCCL returns to `require`.
  void run_group(std::string_view action, std::size_t communicator,
                 const std::function<void(ncclComm_t)>& operations);
  void require(ncclResult_t status, std::string_view action) const;

  /// Waits until NCCL has no call in progress and `done` holds.
  void wait_until(std::string_view action, const std::function<bool()>& done);

  /// The clean end, once no operation is left on a stream. Without it the destructor aborts.
  void finalize();

 private:
  void connect(ByteView unique_id);
  void abort();
  void guarded(const std::function<void()>& calls);
  [[nodiscard]] bool in_progress(std::string_view action) const;
  void poll(std::string_view action, const std::function<bool()>& done = {}) const;
  [[noreturn]] void time_out(std::string_view action) const;

  ProcessGroup group_;
  std::chrono::milliseconds timeout_;
  /// How many groups each rank of this machine has begun, its set-up included. NCCL cannot say who
  /// hangs.
  std::span<std::atomic<std::uint64_t>> progress_;
  std::vector<ncclComm_t> comms_;
  bool aborted_ = false;
};

}  // namespace lockstep::replica::cuda

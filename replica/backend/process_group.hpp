#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "futures/abort_flag.hpp"
#include "futures/shared_segment.hpp"
#include "replica/backend/network/topology.hpp"

/// What the ranks have in common on the host, whatever their devices are.
namespace lockstep::replica {

class Network;

/// Hands out host memory that the ranks of a machine share. They all allocate the same sizes in the
/// same order, and so agree on the offsets without a message.
class SharedMemory {
 public:
  virtual ~SharedMemory() = default;

  /// Zeroed and page-aligned. It lives as long as this object.
  [[nodiscard]] virtual std::byte* allocate(std::size_t bytes) = 0;
};

/// Such memory in a segment.
class SegmentMemory final : public SharedMemory {
 public:
  /// `segment` starts out empty.
  explicit SegmentMemory(futures::SharedSegment segment) : segment_(std::move(segment)) {}
  [[nodiscard]] std::byte* allocate(std::size_t bytes) override;

 private:
  futures::SharedSegment segment_;
  std::size_t allocated_ = 0;
  std::vector<futures::Mapping> mappings_;
};

/// Who a rank is, and when it stops waiting for the others.
struct ProcessGroup {
  /// The ranks that it shares memory with, itself among them.
  [[nodiscard]] Ranks machine() const { return topology.machine_of(rank, size); }
  [[nodiscard]] bool spans_machines() const { return machine().size() < size; }

  int rank = 0;
  int size = 1;
  SharedMemory* shared = nullptr;
  const futures::AbortFlag* abort_flag = nullptr;
  std::chrono::milliseconds timeout{};
  std::chrono::milliseconds start_up_timeout = timeout;  ///< For connecting.
  Topology topology{};
  /// Null unless host memory has to travel between machines.
  Network* network = nullptr;
};

/// A number in shared memory that ranks sleep on. They do not spin, because there may be more of
/// them than cores.
class SharedCounter {
 public:
  /// The rank that is being waited for, or none if the wait is over.
  using Laggard = std::function<std::optional<int>()>;

  /// Adds one, wakes the sleepers and returns the new value.
  std::uint32_t advance();

  /// It allows for the number wrapping around.
  [[nodiscard]] bool reached(std::uint32_t target) const {
    return static_cast<std::int32_t>(value_ - target) >= 0;
  }

  /// Asks `laggard` again after each advance. Throws `futures::Aborted` if a rank is lost, and
  /// `futures::Stalled` once the timeout has passed `since`.
  void wait(const ProcessGroup& group, std::chrono::steady_clock::time_point since,
            const Laggard& laggard);

 private:
  std::atomic<std::uint32_t> value_;
};

}  // namespace lockstep::replica

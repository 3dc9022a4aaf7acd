#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

/// A stand-in for the CUDA runtime and NCCL, on host memory. It is as unkind as their manuals
/// allow, so that a mistake in the code above it fails a test. It shows nothing about a real GPU.
///
/// It reads three variables. `STAND_IN_JOURNAL` names a file that gets a line for each event that a
/// test may count. `STAND_IN_MEMORY` gives each GPU fewer bytes. `STAND_IN_FAULT` names a defect
/// for the tests to notice.
namespace lockstep::test::stand_in {

void note(const std::string& event);
bool has_fault(std::string_view name);

/// The machine's numbers for the GPUs that `CUDA_VISIBLE_DEVICES` shows, out of eight.
std::vector<int> visible_gpus();

/// Tries to finish a piece of queued work, and says whether it has.
using Work = std::function<bool()>;

/// The streams and the memory of this process.
///
/// Work runs only when the host waits for it or has gone quiet, and the newest goes first wherever
/// the streams allow. So whatever no event holds back overtakes what it should have followed.
/// Device memory starts as NaN, and is not accessible outside of queued work.
class Gpu {
 public:
  /// Locks the GPU for the length of one call.
  class Call {
   public:
    Call();
    Gpu* operator->() const { return &gpu_; }

   private:
    Gpu& gpu_;
    std::unique_lock<std::recursive_mutex> lock_;
  };

  /// While it lives, a kernel runs as it is launched, and may use host memory.
  class AtOnce {
   public:
    AtOnce() { gpu_->at_once_ = true; }
    AtOnce(const AtOnce&) = delete;
    AtOnce& operator=(const AtOnce&) = delete;
    ~AtOnce() { gpu_->at_once_ = false; }

   private:
    Call gpu_;
  };

  [[nodiscard]] bool runs_at_once() const { return at_once_; }

  /// Creates a context on the calling thread's device, as most CUDA calls do. Returns the machine's
  /// number for that device.
  int use_context();
  static void select(int ordinal);
  static int selected_ordinal();

  [[nodiscard]] static std::size_t total_bytes();
  [[nodiscard]] std::size_t free_bytes() const;
  void* allocate(std::size_t bytes);
  void* allocate_pinned(std::size_t bytes);
  bool free(void* memory);
  bool free_pinned(void* memory);
  [[nodiscard]] bool in_arena(const void* memory) const;
  [[nodiscard]] bool is_allocated(const void* memory, std::size_t bytes) const;
  [[nodiscard]] bool is_pinned(const void* memory, std::size_t bytes) const;

  void enqueue(cudaStream_t stream, Work work);
  /// For work that needs nobody else.
  void run_later(cudaStream_t stream, const std::function<void()>& action);

  [[nodiscard]] std::size_t busy_streams() const { return streams_.size(); }

  /// Runs work until `enough` holds, or none can finish.
  void advance(const std::function<bool()>& enough);

  /// Blocks, for ever if need be, until one stream is idle, or all if it is null.
  void drain(cudaStream_t stream);

 private:
  using Clock = std::chrono::steady_clock;
  using Ranges = std::map<const std::byte*, std::size_t>;

  struct Queued {
    std::size_t number;
    Work work;
  };

  Gpu();
  static Gpu& instance();
  static bool covers(const Ranges& ranges, const void* memory, std::size_t bytes);
  [[noreturn]] void run_when_quiet();
  bool finish_newest();
  void protect(int access);

  std::recursive_mutex mutex_;
  Clock::time_point last_call_;
  std::set<int> contexts_;
  std::byte* arena_;
  std::size_t used_ = 0;
  Ranges allocated_;
  Ranges pinned_;
  std::map<cudaStream_t, std::deque<Queued>> streams_;  ///< Those that have work.
  std::size_t queued_ = 0;
  bool at_once_ = false;
};

}  // namespace lockstep::test::stand_in

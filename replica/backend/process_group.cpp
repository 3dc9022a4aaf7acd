#include "replica/backend/process_group.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace lockstep::replica {

std::byte* SegmentMemory::allocate(std::size_t bytes) {
  const std::size_t page = ::sysconf(_SC_PAGESIZE);
  const std::size_t pages = bytes / page + 1;
  mappings_.push_back(segment_.map(allocated_, pages * page));
  allocated_ += pages * page;
  return mappings_.back().data();
}

std::uint32_t SharedCounter::advance() {
  const std::uint32_t value = ++value_;
  ::syscall(SYS_futex, &value_, FUTEX_WAKE, INT_MAX);
  return value;
}

void SharedCounter::wait(const ProcessGroup& group, std::chrono::steady_clock::time_point since,
                         const Laggard& laggard) {
  // How long a rank sleeps at most before it looks at the abort flag and the clock.
  constexpr timespec nap{.tv_sec = 0, .tv_nsec = 20'000'000};
  while (true) {
    const std::uint32_t seen = value_;
    const std::optional<int> rank = laggard();
    if (!rank) return;
    group.abort_flag->throw_if_raised();
    if (std::chrono::steady_clock::now() - since > group.timeout) {
      throw futures::Stalled(*rank);
    }
    ::syscall(SYS_futex, &value_, FUTEX_WAIT, seen, &nap);
  }
}

}  // namespace lockstep::replica

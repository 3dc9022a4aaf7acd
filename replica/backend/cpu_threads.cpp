#include "replica/backend/cpu_threads.hpp"

#include <algorithm>
#include <cfenv>
#include <utility>

namespace lockstep::replica {
namespace {

/// Fewer take less time than it does to wake a thread.
constexpr std::size_t least_blocks_a_thread = 32;

/// A library may have set some of the threads to flush subnormal numbers to zero. The bits would
/// then depend on which thread takes a block.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    ::fegetmode(&before_);
    ::fesetmode(FE_DFL_MODE);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { ::fesetmode(&before_); }

 private:
  femode_t before_{};
};

}  // namespace

CpuThreads::CpuThreads(int count, ParallelFor parallel_for)
    : count_(count), parallel_for_(std::move(parallel_for)) {}

void CpuThreads::share_out(std::size_t blocks, const std::function<void(Range)>& work) const {
  const std::size_t most = std::this_thread::get_id() == owner_ ? count_ : 1;
  const auto parts =
      static_cast<int>(std::clamp<std::size_t>(blocks / least_blocks_a_thread, 1, most));
  const auto run = [&](int part) {
    const DefaultFloatMode mode;
    work(Range{0, blocks}.part(part, parts));
  };
  parts == 1 ? run(0) : parallel_for_(parts, run);
}

}  // namespace lockstep::replica

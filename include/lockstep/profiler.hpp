#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {

/// One stretch of work. All processes of a machine share the steady clock.
struct Span {
  static constexpr int coordinator = -1;

  int rank = coordinator;
  std::string phase{};
  std::int64_t begin_ns = 0;
  std::int64_t end_ns = 0;

  static std::int64_t now() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }
};

struct PhaseTime {
  int rank = Span::coordinator;
  std::string phase{};
  std::int64_t count = 0;
  double seconds = 0;
};

struct Straggler {
  int rank = 0;
  double slowdown = 1;  ///< Its time for a batch, over the median of the other replicas'.
};

/// Collects where the time goes, once it is named in `CoordinatorOptions::profiler`. Any thread may
/// use it. It changes no bits, but a GPU replica then waits for its device after each phase.
///
/// The replicas' phases are "transfer", "forward" (with backward), "exchange" (with the wait for
/// the others), "before_step", "optimizer", "sync", "evaluation" and "call NAME". Those of a
/// `Trainer` are "data", "validation", "snapshot" and "callback NAME".
class Profiler {
 public:
  /// Without `times_gpus`, GPU replicas give no spans, and so never wait for their sake.
  explicit Profiler(bool times_gpus = true) : times_gpus_(times_gpus) {}
  [[nodiscard]] bool times_gpus() const { return times_gpus_; }

  /// Adds a span of the coordinator's, from its construction to its end. Null does nothing.
  class Scope {
   public:
    Scope(Profiler* profiler, std::string phase);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Profiler* profiler_;
    Span span_;
  };

  void add(Span span);

  /// By rank and then by phase.
  [[nodiscard]] std::vector<PhaseTime> totals() const;

  /// The slowest replica, if it takes at least a quarter longer over a batch than the others.
  [[nodiscard]] std::optional<Straggler> straggler() const;

  /// Both of the above, as a table.
  [[nodiscard]] std::string summary() const;

  /// Writes the first 200,000 spans in the Trace Event format, for Perfetto. Throws `UsageError`
  /// rather than replace a file that is no such trace, and `Error` with the path and the reason.
  void write_trace(const std::filesystem::path& path) const;

 private:
  bool times_gpus_;
  mutable std::mutex mutex_;
  std::map<std::pair<int, std::string>, PhaseTime> totals_;
  std::vector<Span> spans_;
};

}  // namespace lockstep

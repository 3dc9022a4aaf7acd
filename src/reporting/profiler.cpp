#include "lockstep/profiler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "src/support/files.hpp"

namespace lockstep {
namespace {

constexpr std::size_t max_spans = 200'000;
constexpr double least_slowdown = 1.25;
constexpr std::string_view trace_start = "{\"traceEvents\": [\n";

std::string lane_name(int rank) {
  return rank == Span::coordinator ? "coordinator" : fmt::format("replica {}", rank);
}

double seconds_each(const PhaseTime& time) {
  return time.seconds / static_cast<double>(time.count);
}

double microseconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; }

}  // namespace

Profiler::Scope::Scope(Profiler* profiler, std::string phase)
    : profiler_(profiler), span_{.phase = std::move(phase), .begin_ns = Span::now()} {}

Profiler::Scope::~Scope() {
  span_.end_ns = Span::now();
  if (profiler_ != nullptr) profiler_->add(std::move(span_));
}

void Profiler::add(Span span) {
  const std::scoped_lock lock(mutex_);
  PhaseTime& total =
      totals_.try_emplace({span.rank, span.phase}, PhaseTime{span.rank, span.phase}).first->second;
  ++total.count;
  total.seconds += static_cast<double>(span.end_ns - span.begin_ns) / 1e9;
  if (spans_.size() < max_spans) spans_.push_back(std::move(span));
}

std::vector<PhaseTime> Profiler::totals() const {
  const std::scoped_lock lock(mutex_);
  std::vector<PhaseTime> all;
  all.reserve(totals_.size());
  for (const auto& [key, total] : totals_) all.push_back(total);
  return all;
}

/// By the time for one batch, since some replicas may get more batches than others.
std::optional<Straggler> Profiler::straggler() const {
  std::vector<PhaseTime> passes = totals();
  std::erase_if(passes, [](const PhaseTime& time) {
    return time.rank == Span::coordinator || time.phase != "forward";
  });
  if (passes.size() < 2) return std::nullopt;
  std::ranges::sort(passes, {}, seconds_each);
  const std::size_t others = passes.size() - 1;
  const double median =
      (seconds_each(passes[(others - 1) / 2]) + seconds_each(passes[others / 2])) / 2;
  const Straggler slowest{passes.back().rank, seconds_each(passes.back()) / median};
  return slowest.slowdown >= least_slowdown ? std::optional(slowest) : std::nullopt;
}

std::string Profiler::summary() const {
  constexpr const char* row = "{:<12} {:>9.3f} {:>8} {:>10.3f}  {}\n";
  std::string text = fmt::format("{:<12} {:>9} {:>8} {:>10}  {}\n", "where", "seconds", "count",
                                 "ms each", "phase");
  for (const PhaseTime& time : totals()) {
    text += fmt::format(row, lane_name(time.rank), time.seconds, time.count,
                        seconds_each(time) * 1e3, time.phase);
  }
  if (const std::optional<Straggler> slow = straggler()) {
    text +=
        fmt::format("straggler: replica {} takes {:.2f} times as long over a batch as the others\n",
                    slow->rank, slow->slowdown);
  }
  return text;
}

void Profiler::write_trace(const std::filesystem::path& path) const {
  using nlohmann::json;
  require_own_file(path, trace_start, "trace");
  std::unique_lock lock(mutex_);
  std::vector<std::string> events;
  const auto add_event = [&events](int rank, json event) {
    // To a viewer, process 0 is the kernel's idle task.
    event["pid"] = event["tid"] = rank + 2;
    events.push_back(event.dump(-1, ' ', false, json::error_handler_t::replace));
  };
  std::set<int> named;
  for (const auto& [rank, phase, begin_ns, end_ns] : spans_) {
    if (named.insert(rank).second) {
      add_event(rank,
                {{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", lane_name(rank)}}}});
    }
    add_event(rank, {{"ph", "X"},
                     {"name", phase},
                     {"ts", microseconds(begin_ns)},
                     {"dur", microseconds(end_ns - begin_ns)}});
  }
  lock.unlock();
  write_file(path, bytes_of(fmt::format("{}{}\n]}}\n", trace_start, fmt::join(events, ",\n"))));
}

}  // namespace lockstep

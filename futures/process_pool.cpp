#include "futures/process_pool.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "futures/abort_flag.hpp"
#include "futures/channel.hpp"
#include "futures/system/io_thread.hpp"
#include "futures/system/resource_limits.hpp"
#include "futures/worker.hpp"

namespace lockstep::futures {
namespace {

constexpr std::chrono::seconds exit_grace{5};
constexpr const char* serve_hint = "main() must call lockstep::serve_if_replica() first";

}  // namespace

class ProcessPool::Impl {
 public:
  ~Impl() { thread_.stop(); }  // Before the channels go, which its handlers point to.

  void start(const PoolOptions& options) {
    host_ = options.host;
    thread_.run([&] {
      for (const auto& [label, environment] : options.workers) {
        const int rank = size();
        auto [process, socket] = host_->start(rank, environment);
        const std::string who = fmt::format("replica {} ({}, pid {})", rank, label, process->pid());
        processes_.push_back(std::move(process));
        channels_.emplace_back(thread_.io(), std::move(socket), options.timeout,
                               errors_of(rank, who));
      }
    });
  }

  /// Idle workers get time to shut down in order. Busy ones are of no more use, and are killed.
  void shut_down() {
    bool orderly = false;
    thread_.run([&] {
      orderly = !first_loss_ && std::ranges::all_of(channels_, &Channel::idle);
      const auto stopped = std::make_exception_ptr(Error("the replicas were shut down"));
      for (Channel& channel : channels_) channel.close(stopped);
    });
    if (!orderly) return;
    const auto deadline = std::chrono::steady_clock::now() + exit_grace;
    for (const auto& process : processes_) process->wait_until(deadline);
  }

  [[nodiscard]] bool is_on_own_thread() const { return thread_.is_current(); }
  [[nodiscard]] int size() const { return static_cast<int>(processes_.size()); }
  [[nodiscard]] int pid(int rank) const { return processes_.at(rank)->pid(); }

  void set_timeout(std::chrono::milliseconds timeout) {
    thread_.run([&] {
      for (Channel& channel : channels_) channel.set_timeout(timeout);
    });
  }

  Future<Bytes> send(int rank, std::string_view name, Bytes payload) {
    Promise<Bytes> reply;
    Future<Bytes> future = reply.future();
    channels_[rank].send(name, std::move(payload), std::move(reply));
    return future;
  }

 private:
  Channel::Errors errors_of(int rank, const std::string& who) {
    return {
        .failed =
            [rank, who](std::string_view failure) {
              return std::make_exception_ptr(
                  ReplicaError(rank, fmt::format("{} failed in {}", who, failure)));
            },
        .gave_up =
            [this](std::optional<int> laggard) {
              if (laggard && *laggard >= 0 && *laggard < size()) {
                channels_[*laggard].lose("kept the others waiting past the timeout");
              }
              return first_loss_ ? first_loss_ : std::make_exception_ptr(Aborted());
            },
        .lost = [this, rank, who](std::string_view call,
                                  std::string_view cause) { return lose(rank, who, call, cause); },
    };
  }

  std::exception_ptr lose(int rank, const std::string& who, std::string_view call,
                          std::string_view cause) {
    host_->abort();
    const std::string ending = processes_[rank]->stop();
    std::string message = fmt::format("{} {}", who, cause.empty() ? ending : cause);
    if (!call.empty()) message += fmt::format(" in {}", call);
    if (!channels_[rank].ever_answered() && ending.starts_with("exited") && cause.empty()) {
      message += fmt::format(" before its first answer; {}", serve_hint);
    }
    if (cause.empty()) message += limits_that_kill();
    // A restart would meet the same limit, so this is no loss to recover from.
    auto error = names_a_limit(cause) ? std::make_exception_ptr(Error(message))
                                      : std::make_exception_ptr(ReplicaLost(rank, message));
    if (!first_loss_) first_loss_ = error;
    return error;
  }

  std::shared_ptr<Host> host_;
  /// It reads all the replies. It also starts the workers, because their death signal follows the
  /// thread that spawned them, not its process.
  IoThread thread_;
  std::vector<std::unique_ptr<Process>> processes_;
  std::deque<Channel> channels_;
  std::exception_ptr first_loss_;
};

ProcessPool::ProcessPool(const PoolOptions& options) try {
  if (std::getenv(launch::parent_variable) != nullptr) {
    throw UsageError(
        fmt::format("this process is a replica, but tried to start replicas; {}", serve_hint));
  }
  impl_ = std::make_unique<Impl>();
  impl_->start(options);
} catch (const std::system_error& error) {
  throw_system_error("start a thread for the replicas", error.code().value());
} catch (const boost::system::system_error& error) {
  throw_system_error("connect to the replicas", error.code().value());
}

ProcessPool::~ProcessPool() {  // NOLINT(bugprone-exception-escape)
  impl_->shut_down();
  // A continuation was the pool's last owner, and its thread cannot join itself.
  if (impl_->is_on_own_thread()) std::thread([impl = std::move(impl_)] {}).detach();
}

int ProcessPool::size() const { return impl_->size(); }

int ProcessPool::pid(int rank) const { return impl_->pid(rank); }

void ProcessPool::set_timeout(std::chrono::milliseconds timeout) { impl_->set_timeout(timeout); }

Future<Bytes> ProcessPool::send(int rank, std::string_view name, Bytes payload) {
  if (rank < 0 || rank >= size()) {
    throw UsageError(
        fmt::format("there is no replica {}; the ranks are 0 to {}", rank, size() - 1));
  }
  if (payload.size() > max_payload_bytes) {
    throw UsageError(fmt::format("a {} call of {} bytes is over the limit of {}", name,
                                 payload.size(), max_payload_bytes));
  }
  return impl_->send(rank, name, std::move(payload));
}

}  // namespace lockstep::futures

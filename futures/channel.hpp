#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

#include "futures/call.hpp"
#include "futures/system/file_descriptor.hpp"
#include "lockstep/bytes.hpp"
#include "lockstep/future.hpp"

namespace lockstep::futures {

/// The calling end of one worker's socket. It writes calls one after the other without waiting for
/// their replies, and settles their promises in the same order. Any thread may `send`. All else is
/// for the thread that runs `io`.
class Channel {
 public:
  /// How the owner words a failure.
  struct Errors {
    /// The worker answered with an exception, as in "forward: a bad batch".
    std::function<std::exception_ptr(std::string_view failure)> failed;
    /// The worker gave up because another one is lost, or because `laggard` hangs.
    std::function<std::exception_ptr(std::optional<int> laggard)> gave_up;
    /// The worker is of no more use. `cause` is empty if its socket closed, and `call` if it was
    /// idle.
    std::function<std::exception_ptr(std::string_view call, std::string_view cause)> lost;
  };

  /// A worker that takes longer than `timeout` over one call counts as lost.
  Channel(boost::asio::io_context& io, FileDescriptor socket, std::chrono::milliseconds timeout,
          Errors errors);

  /// `name` must outlive the call.
  void send(std::string_view name, Bytes payload, Promise<Bytes> reply);

  /// Closes the socket. Pending and later calls fail with `error`.
  void close(const std::exception_ptr& error);

  /// Closes it with the error that `Errors::lost` makes.
  void lose(std::string_view cause);

  void set_timeout(std::chrono::milliseconds timeout);

  [[nodiscard]] bool idle() const { return !oldest_call(); }
  [[nodiscard]] bool ever_answered() const { return ever_answered_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Outgoing {
    FrameHeader header;
    Bytes payload;
    std::size_t written = 0;  ///< Of both.
  };
  struct Pending {
    std::string_view name;
    Promise<Bytes> reply;
  };

  // These two need the mutex held.
  void write();
  void renew_deadline();

  [[nodiscard]] std::optional<std::string_view> oldest_call() const;
  void write_when_possible();
  void check_deadline();
  void read_header();
  void read_payload();
  void deliver();

  boost::asio::io_context& io_;
  boost::asio::local::stream_protocol::socket socket_;
  boost::asio::steady_timer timer_;
  Errors errors_;
  FrameHeader header_{};
  Bytes payload_;
  bool ever_answered_ = false;

  /// Guards all below. No promise is settled under it, since a continuation may send.
  mutable std::mutex mutex_;
  std::chrono::milliseconds timeout_;
  std::deque<Outgoing> outgoing_;
  std::deque<Pending> pending_;
  Clock::time_point deadline_;  ///< For the oldest pending call.
  Clock::time_point next_check_ = Clock::time_point::max();
  std::exception_ptr closed_;  ///< Set once, by the thread of `io`, which so reads it freely.
};

}  // namespace lockstep::futures

#include "futures/channel.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <array>
#include <boost/asio/post.hpp>
#include <boost/asio/read.hpp>

#include "futures/wire.hpp"

namespace lockstep::futures {

namespace asio = boost::asio;
using boost::system::error_code;

namespace {

bool is_answer(const FrameHeader& header) {
  if (header.kind == FrameKind::stalled) return header.size == sizeof(int);
  return header.kind > FrameKind::call && header.kind < FrameKind::stalled &&
         header.size <= max_payload_bytes;
}

}  // namespace

Channel::Channel(asio::io_context& io, FileDescriptor socket, std::chrono::milliseconds timeout,
                 Errors errors)
    : io_(io),
      socket_(io, asio::local::stream_protocol(), socket.release()),
      timer_(io),
      errors_(std::move(errors)),
      timeout_(timeout) {
  read_header();
}

void Channel::send(std::string_view name, Bytes payload, Promise<Bytes> reply) {
  std::unique_lock lock(mutex_);
  if (closed_) {
    lock.unlock();
    reply.set_exception(closed_);
    return;
  }
  pending_.push_back({name, std::move(reply)});
  if (pending_.size() == 1) renew_deadline();
  const FrameHeader header{FrameKind::call, static_cast<std::uint32_t>(payload.size())};
  outgoing_.push_back({header, std::move(payload)});
  if (outgoing_.size() == 1) write();
}

void Channel::close(const std::exception_ptr& error) {
  std::unique_lock lock(mutex_);
  if (closed_) return;
  closed_ = error;
  socket_.close();
  timer_.cancel();
  std::deque<Pending> calls = std::exchange(pending_, {});
  lock.unlock();
  for (Pending& call : calls) call.reply.set_exception(error);
}

void Channel::set_timeout(std::chrono::milliseconds timeout) {
  const std::scoped_lock lock(mutex_);
  timeout_ = timeout;
}

std::optional<std::string_view> Channel::oldest_call() const {
  const std::scoped_lock lock(mutex_);
  return pending_.empty() ? std::nullopt : std::optional(pending_.front().name);
}

/// The caller's own thread writes what fits, which saves waking another.
void Channel::write() {
  while (!outgoing_.empty()) {
    auto& [header, payload, written] = outgoing_.front();
    const std::size_t of_header = std::min(written, sizeof header);
    const std::size_t of_payload = written - of_header;
    std::array<iovec, 2> rest{
        {{reinterpret_cast<std::byte*>(&header) + of_header, sizeof header - of_header},
         {payload.data() + of_payload, payload.size() - of_payload}}};
    const msghdr message{.msg_iov = rest.data(), .msg_iovlen = rest.size()};
    const ssize_t count = ::sendmsg(socket_.native_handle(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0) {
      // The reader reports a dead worker, after the replies that it may have left in the socket.
      if (errno == EAGAIN || errno == EINTR) asio::post(io_, [this] { write_when_possible(); });
      return;
    }
    written += count;
    if (written == sizeof header + payload.size()) outgoing_.pop_front();
  }
}

void Channel::write_when_possible() {
  socket_.async_wait(asio::socket_base::wait_write, [this](error_code error) {
    const std::scoped_lock lock(mutex_);
    if (!error && !closed_) write();
  });
}

void Channel::read_header() {
  asio::async_read(socket_, asio::buffer(&header_, sizeof header_),
                   [this](error_code error, std::size_t) {
                     if (error || closed_) {
                       lose({});
                     } else if (idle() || !is_answer(header_)) {
                       lose("sent a malformed reply");
                     } else {
                       read_payload();
                     }
                   });
}

void Channel::read_payload() {
  // The buffer grows as the bytes come, so a wrong size costs no memory.
  payload_.clear();
  asio::async_read(socket_, asio::dynamic_buffer(payload_), asio::transfer_exactly(header_.size),
                   [this](error_code error, std::size_t) {
                     if (error || closed_) {
                       lose({});
                     } else if (header_.kind == FrameKind::fatal) {
                       lose(fmt::format("could not go on ({})", text_of(payload_)));
                     } else {
                       deliver();
                       read_header();
                     }
                   });
}

void Channel::deliver() {
  std::unique_lock lock(mutex_);
  Pending call = std::move(pending_.front());
  pending_.pop_front();
  if (!pending_.empty()) renew_deadline();
  lock.unlock();

  ever_answered_ = true;
  if (header_.kind == FrameKind::reply) {
    call.reply.set_value(std::exchange(payload_, {}));
  } else if (header_.kind == FrameKind::aborted) {
    call.reply.set_exception(errors_.gave_up(std::nullopt));
  } else if (header_.kind == FrameKind::stalled) {
    call.reply.set_exception(errors_.gave_up(decode<int>(payload_)));
  } else {
    call.reply.set_exception(errors_.failed(text_of(payload_)));
  }
}

/// Setting the timer takes system calls, so one that is early enough is left to run out.
void Channel::renew_deadline() {
  deadline_ = Clock::now() + timeout_;
  if (deadline_ >= next_check_) return;
  next_check_ = deadline_;
  asio::post(io_, [this] { check_deadline(); });
}

void Channel::check_deadline() {
  std::unique_lock lock(mutex_);
  next_check_ = pending_.empty() ? Clock::time_point::max() : deadline_;
  if (pending_.empty()) return;
  if (deadline_ > Clock::now()) {
    timer_.expires_at(deadline_);
    timer_.async_wait([this](error_code error) {
      if (!error) check_deadline();
    });
    return;
  }
  const std::chrono::duration<double> timeout = timeout_;
  lock.unlock();
  lose(fmt::format("gave no answer for {:g} s", timeout.count()));
}

void Channel::lose(std::string_view cause) {
  if (!closed_) close(errors_.lost(oldest_call().value_or(""), cause));
}

}  // namespace lockstep::futures

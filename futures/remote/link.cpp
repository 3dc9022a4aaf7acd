#include "futures/remote/link.hpp"

#include <fmt/core.h>

#include <array>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <cstring>

#include "lockstep/error.hpp"

namespace lockstep::futures {

namespace asio = boost::asio;
using boost::system::error_code;

namespace {

constexpr std::chrono::milliseconds heartbeat_interval{200};
constexpr std::size_t max_frame_bytes = 1 << 20;
constexpr std::size_t read_bytes = 128 << 10;

void append(Bytes& to, ByteView bytes) { to.insert(to.end(), bytes.begin(), bytes.end()); }

/// A socket that takes both families shows an IPv4 address as one of IPv6.
std::string ip_of(const asio::ip::tcp::endpoint& endpoint) {
  const asio::ip::address ip = endpoint.address();
  if (!ip.is_v6() || !ip.to_v6().is_v4_mapped()) return ip.to_string();
  return asio::ip::make_address_v4(asio::ip::v4_mapped, ip.to_v6()).to_string();
}

}  // namespace

struct Link::Stream {
  asio::local::stream_protocol::socket socket;
  Bytes inbox = Bytes(read_bytes);
  Outbox outbox{};
  bool closing = false;  ///< Once the outbox is empty.
};

Link::Link(Socket socket, Tls& tls, Events events)
    : socket_(std::move(socket), tls.context()),
      timer_(socket_.get_executor()),
      role_(tls.role()),
      events_(std::move(events)) {}

void Link::start() {
  error_code already_closed;
  std::ignore = socket_.next_layer().set_option(asio::ip::tcp::no_delay(true), already_closed);
  socket_.async_handshake(role_, [self = shared_from_this()](error_code error) {
    if (error || self->ended_) return self->fail(error);
    self->flush();
    self->read();
  });
  tick();
}

/// It counts its own ticks and reads no clock, so that a process which was stopped for a while does
/// not blame the other end.
void Link::tick() {
  timer_.expires_after(heartbeat_interval);
  timer_.async_wait([self = shared_from_this()](error_code /*cancelled*/) {
    if (self->ended_) return;
    self->silence_ += heartbeat_interval;
    if (self->silence_ > self->silence_limit_) {
      const std::chrono::duration<double> limit = self->silence_limit_;
      return self->end({fmt::format("was silent for {:g} s", limit.count())});
    }
    if (!self->outbox_.busy) self->send(Kind::heartbeat, 0, {});
    self->tick();
  });
}

void Link::fail(const error_code& error) {
  const bool closed = error == asio::error::eof || error == asio::error::connection_reset ||
                      error == asio::error::broken_pipe ||
                      error == asio::ssl::error::stream_truncated;
  end({closed ? "closed the connection" : fmt::format("failed ({})", error.message()), false,
       error});
}

void Link::end(const Ending& ending) {
  if (std::exchange(ended_, true)) return;
  events_.ended(ending);
  error_code ignored;
  std::ignore = socket_.next_layer().close(ignored);
  timer_.cancel();
  for (const auto& [id, stream] : std::exchange(streams_, {})) stream->socket.close();
}

std::string Link::own_ip() const { return ip_of(socket_.next_layer().local_endpoint()); }

std::string Link::peer_ip() const { return ip_of(socket_.next_layer().remote_endpoint()); }

void Link::send(Kind kind, StreamId stream, ByteView payload) {
  if (ended_) return;
  const Header header{kind, stream, static_cast<std::uint32_t>(payload.size())};
  append(outbox_.waiting, std::as_bytes(std::span(&header, 1)));
  append(outbox_.waiting, payload);
  // Posted, so that the other streams that are ready by now join this write.
  if (!std::exchange(outbox_.busy, true)) {
    asio::post(socket_.get_executor(), [self = shared_from_this()] { self->flush(); });
  }
}

void Link::flush() {
  outbox_.turn_over();
  outbox_.busy = !outbox_.writing.empty() && !ended_;
  if (!outbox_.busy) return;
  // After a failure the reader ends the link, once it has seen whether there was a farewell.
  asio::async_write(socket_, asio::buffer(outbox_.writing),
                    [self = shared_from_this()](error_code error, std::size_t) {
                      if (!error) self->flush();
                    });
}

void Link::read() {
  inbox_.resize(std::max(inbox_.size(), received_ + read_bytes));
  socket_.async_read_some(asio::buffer(inbox_) + received_,
                          [self = shared_from_this()](error_code error, std::size_t count) {
                            if (error || self->ended_) return self->fail(error);
                            self->received_ += count;
                            self->take_frames();
                            if (!self->ended_) self->read();
                          });
}

void Link::take_frames() try {
  silence_ = {};
  ByteView rest(inbox_.data(), received_);
  for (Header header{}; rest.size() >= sizeof header && !ended_;) {
    std::memcpy(&header, rest.data(), sizeof header);
    if (header.size > max_frame_bytes) throw Error("a frame is too long");
    if (rest.size() < sizeof header + header.size) break;
    take(header, rest.subspan(sizeof header, header.size));
    rest = rest.subspan(sizeof header + header.size);
  }
  std::memmove(inbox_.data(), rest.data(), rest.size());
  received_ = rest.size();
} catch (const std::exception& error) {
  end({fmt::format("could not be understood ({})", error.what())});
}

void Link::take(const Header& header, ByteView payload) {
  if (header.kind == Kind::heartbeat) return;
  if (header.kind == Kind::farewell) return end({std::string(text_of(payload)), true});
  if (header.kind == Kind::greeting && events_.greeted) {
    return std::exchange(events_.greeted, nullptr)(payload);
  }
  if (header.kind != Kind::data && header.kind != Kind::close) throw Error("an unknown frame");

  const auto found = streams_.find(header.stream);
  if (found == streams_.end()) return;  // This end has closed it meanwhile.
  const std::shared_ptr<Stream> stream = found->second;
  append(stream->outbox.waiting, payload);
  if (header.kind == Kind::close) {
    stream->closing = true;
    streams_.erase(found);
  }
  if (!stream->outbox.busy) flush(stream);
}

void Link::attach(StreamId id, FileDescriptor socket) {
  if (ended_) return;
  streams_[id] = std::make_shared<Stream>(
      Stream{{socket_.get_executor(), asio::local::stream_protocol(), socket.release()}});
  read(id, streams_[id]);
}

void Link::read(StreamId id, const std::shared_ptr<Stream>& stream) {
  stream->socket.async_read_some(
      asio::buffer(stream->inbox),
      [self = shared_from_this(), id, stream](error_code error, std::size_t count) {
        if (error) {
          if (self->streams_.erase(id) > 0) self->send(Kind::close, id, {});
          return;
        }
        self->send(Kind::data, id, {stream->inbox.data(), count});
        self->read(id, stream);
      });
}

void Link::flush(const std::shared_ptr<Stream>& stream) {
  Outbox& outbox = stream->outbox;
  outbox.turn_over();
  outbox.busy = !outbox.writing.empty();
  if (outbox.busy) {
    asio::async_write(stream->socket, asio::buffer(outbox.writing),
                      [stream](error_code /*seen by the reader*/, std::size_t) { flush(stream); });
  } else if (stream->closing) {
    stream->socket.close();
  }
}

}  // namespace lockstep::futures

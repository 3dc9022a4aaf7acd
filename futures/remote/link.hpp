#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "futures/remote/tls.hpp"
#include "futures/system/file_descriptor.hpp"
#include "lockstep/bytes.hpp"

namespace lockstep::futures {

/// The one connection between a hub and an agent. It joins sockets at its two ends into streams,
/// so that a call to another machine is made as one to this machine is. Only the thread that runs
/// its socket's handlers may use it, and it lives until it has ended.
///
/// Its frames are the same in every version, so that two versions can tell that they differ.
class Link : public std::enable_shared_from_this<Link> {
 public:
  using Socket = boost::asio::ip::tcp::socket;
  using StreamId = std::uint32_t;

  struct Ending {
    /// What became of the other end, to follow "it": "was silent for 20 s". After a farewell, what
    /// it said.
    std::string text;
    bool farewell = false;
    boost::system::error_code error{};
  };

  struct Events {
    /// The other end's first message. What this throws ends the link.
    std::function<void(ByteView)> greeted;
    std::function<void(const Ending&)> ended;  ///< Once, before the streams close.
  };

  Link(Socket socket, Tls& tls, Events events);

  /// The other end has a few seconds to prove the secret and to greet.
  void start();

  /// It may come before the handshake has ended, and is sent only after.
  void greet(ByteView message) { send(Kind::greeting, 0, message); }

  /// From here on, the link ends if nothing comes for so long.
  void allow_silence(std::chrono::milliseconds limit) { silence_limit_ = limit; }

  /// Joins `socket` to the one that the other end attaches under this number, which it must do
  /// before any bytes come. When either closes, so does the other.
  void attach(StreamId id, FileDescriptor socket);

  /// The other end closes the link once it has read this.
  void say_farewell(std::string_view text) { send(Kind::farewell, 0, bytes_of(text)); }

  void end(const Ending& ending);

  [[nodiscard]] std::string own_ip() const;
  [[nodiscard]] std::string peer_ip() const;

 private:
  // NOLINTNEXTLINE(performance-enum-size): it leaves no padding in a header.
  enum class Kind : std::uint32_t { greeting, heartbeat, data, close, farewell };

  struct Header {
    Kind kind;
    StreamId stream;
    std::uint32_t size;
  };

  /// What is appended while a write is under way goes out as one.
  struct Outbox {
    /// Both keep their memory, since fresh pages would cost more than the encryption.
    void turn_over() {
      writing.clear();
      writing.swap(waiting);
    }

    Bytes waiting;
    Bytes writing;
    bool busy = false;
  };

  struct Stream;

  void tick();
  void fail(const boost::system::error_code& error);
  void send(Kind kind, StreamId stream, ByteView payload);
  void flush();
  void read();
  void take_frames();
  void take(const Header& header, ByteView payload);
  void read(StreamId id, const std::shared_ptr<Stream>& stream);
  static void flush(const std::shared_ptr<Stream>& stream);

  boost::asio::ssl::stream<Socket> socket_;
  boost::asio::steady_timer timer_;
  Tls::Role role_;
  Events events_;
  Outbox outbox_{.busy = true};  ///< Until the handshake has ended.
  Bytes inbox_;
  std::size_t received_ = 0;  ///< The bytes at the front of the inbox.
  std::map<StreamId, std::shared_ptr<Stream>> streams_;
  std::chrono::milliseconds silence_{};
  std::chrono::milliseconds silence_limit_ = std::chrono::seconds(10);
  bool ended_ = false;
};

}  // namespace lockstep::futures

#include "futures/server.hpp"

#include <fmt/core.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <boost/core/demangle.hpp>
#include <new>
#include <system_error>
#include <typeinfo>

#include "futures/abort_flag.hpp"
#include "futures/system/resource_limits.hpp"

namespace lockstep::futures {
namespace {

namespace asio = boost::asio;

constexpr std::size_t first_read_bytes = 1 << 16;

std::pair<FrameKind, Bytes> failure(FrameKind kind, std::string_view message) {
  const ByteView bytes = bytes_of(message);
  return {kind, Bytes(bytes.begin(), bytes.end())};
}

/// The standard library's own texts, such as "stoi", say little without their type.
std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::bad_alloc& known) {
    return known.what() + limits_behind(ENOMEM);
  } catch (const std::system_error& known) {
    return known.what() + limits_behind(known.code().value());
  } catch (const std::runtime_error& known) {
    return known.what();
  } catch (const std::exception& known) {
    const std::string type = boost::core::demangle(typeid(known).name());
    if (!type.starts_with("std::") || type == known.what()) return known.what();
    return fmt::format("{} ({})", known.what(), type);
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

std::string message_in(std::string_view place, const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const FailedIn& placed) {
    return placed.what();
  } catch (...) {
    return fmt::format("{}: {}", place, message_of(error));
  }
}

}  // namespace

FailedAfterCollective::FailedAfterCollective(const std::exception_ptr& cause)
    : Error(message_of(cause)) {}

FailedIn::FailedIn(std::string_view place, const std::exception_ptr& cause)
    : Error(message_in(place, cause)) {}

void Server::serve(FileDescriptor socket) const {
  asio::io_context io;
  asio::local::stream_protocol::socket stream(io, asio::local::stream_protocol(), socket.release());
  // As transfer_all, except that a signal which the program handles is no reason to stop.
  const auto whole = [](boost::system::error_code error, std::size_t) {
    return !error || error == asio::error::interrupted ? max_payload_bytes : 0;
  };
  boost::system::error_code closed;
  Bytes request;
  while (!closed) {
    FrameHeader header{};
    asio::read(stream, asio::buffer(&header, sizeof header), whole, closed);
    if (closed || header.kind != FrameKind::call || header.size > max_payload_bytes) return;
    // The buffer grows as the bytes come, so a wrong size costs no memory.
    request.clear();
    while (!closed && request.size() < header.size) {
      const std::size_t have = request.size();
      request.resize(std::min<std::size_t>(header.size, 2 * have + first_read_bytes));
      asio::read(stream, asio::buffer(request) + have, whole, closed);
    }
    if (closed) return;

    const auto [kind, payload] = answer(request);
    const FrameHeader reply{kind, static_cast<std::uint32_t>(payload.size())};
    asio::write(stream, std::array{asio::buffer(&reply, sizeof reply), asio::buffer(payload)},
                whole, closed);
    if (kind == FrameKind::fatal) return;
  }
}

std::pair<FrameKind, Bytes> Server::answer(ByteView request) const {
  std::string name = "a call";
  bool collective = false;
  try {
    Reader reader(request);
    name = reader.read<std::string>();
    const auto handler = handlers_.find(name);
    if (handler == handlers_.end()) throw Error(fmt::format("no call is named {}", name));
    collective = handler->second.collective;
    Bytes reply = handler->second.run(reader);
    if (reply.size() > max_payload_bytes) {
      return failure(FrameKind::failed,
                     fmt::format("{}: a reply of {} bytes is over the limit of {}", name,
                                 reply.size(), max_payload_bytes));
    }
    return {FrameKind::reply, std::move(reply)};
  } catch (const Aborted&) {
    return {FrameKind::aborted, {}};
  } catch (const Stalled& stalled) {
    return {FrameKind::stalled, encode(stalled.rank())};
  } catch (const FailedIn& error) {
    return failure(FrameKind::failed, error.what());
  } catch (const FailedAfterCollective&) {
    return failure(FrameKind::failed, message_in(name, std::current_exception()));
  } catch (...) {
    if (collective) return failure(FrameKind::fatal, message_of(std::current_exception()));
    return failure(FrameKind::failed, message_in(name, std::current_exception()));
  }
}

}  // namespace lockstep::futures

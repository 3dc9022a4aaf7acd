#pragma once

#include <exception>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "futures/call.hpp"
#include "futures/system/file_descriptor.hpp"
#include "futures/wire.hpp"

namespace lockstep::futures {

/// Thrown from a collective call by a worker that has played its part in it, so that no other
/// worker is left waiting. Any other exception from a collective call ends the worker.
class FailedAfterCollective : public Error {
 public:
  explicit FailedAfterCollective(const std::exception_ptr& cause);
};

/// The same, for a failure that is reported as that of `place`, in place of the call's name. A
/// cause that has a place already keeps it.
class FailedIn : public Error {
 public:
  FailedIn(std::string_view place, const std::exception_ptr& cause);
};

/// The answering end of a worker's socket. It runs calls one at a time, in the order of arrival.
class Server {
 public:
  /// `handler` takes a `C` and returns a `C::Reply`.
  template <Call C, class Handler>
  void on(Handler handler) {
    const auto run = [handler](Reader& arguments) {
      if constexpr (std::is_void_v<typename C::Reply>) {
        handler(arguments.read_last<C>());
        return Bytes();
      } else {
        return encode<typename C::Reply>(handler(arguments.read_last<C>()));
      }
    };
    handlers_[std::string(C::name)] = {run, CollectiveCall<C>};
  }

  /// Answers calls until the pool closes the socket.
  void serve(FileDescriptor socket) const;

 private:
  struct Entry {
    std::function<Bytes(Reader&)> run;
    bool collective = false;
  };

  [[nodiscard]] std::pair<FrameKind, Bytes> answer(ByteView request) const;

  std::map<std::string, Entry> handlers_;
};

}  // namespace lockstep::futures

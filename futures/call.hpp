#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "futures/wire.hpp"
#include "lockstep/future.hpp"

namespace lockstep::futures {

/// A call is a plain struct of its arguments (see wire.hpp) with a `name` and a `Reply` type.
template <class T>
concept Call = requires {
  { T::name } -> std::convertible_to<std::string_view>;
  typename T::Reply;
};

/// A call in which the workers wait for each other says `collective = true`. It can only be sent to
/// all of them at once.
template <class T>
concept CollectiveCall = Call<T> && T::collective;

template <class T>
concept SingleCall = Call<T> && !CollectiveCall<T>;

template <Call C>
Future<typename C::Reply> typed_reply(Future<Bytes> reply) {
  return reply.then([]([[maybe_unused]] const Bytes& bytes) {
    if constexpr (!std::is_void_v<typename C::Reply>) return decode<typename C::Reply>(bytes);
  });
}

/// What the payload behind a frame header is. A worker answers in the order that it was asked, so
/// frames need no ids.
enum class FrameKind : std::uint32_t {  // NOLINT(performance-enum-size): leaves no padding.
  call,                                 ///< The call's name, then its fields.
  reply,                                ///< The call's reply.
  failed,                               ///< Where an exception was thrown, a colon, and its text.
  fatal,                                ///< Its text alone, from a worker that cannot go on.
  aborted,  ///< Nothing: the worker gave up because another one is lost.
  stalled,  ///< The rank of another worker, which this one has given up waiting for.
};

struct FrameHeader {
  FrameKind kind;
  std::uint32_t size;
};

inline constexpr std::size_t max_payload_bytes = std::size_t{1} << 30;

}  // namespace lockstep::futures

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "futures/host.hpp"
#include "lockstep/bytes.hpp"

/// What a hub and an agent say to each other.
namespace lockstep::futures::agent {

/// Raise it with any change to this file.
inline constexpr std::string_view protocol = "1";

/// What the two must have in common, by name. An agent's greeting begins with it in every version.
using Identity = std::map<std::string, std::string>;

/// The rest of that greeting.
struct Introduction {
  std::string name;
  Bytes offer;
};

/// The hub's greeting.
struct Welcome {
  std::int64_t silence_limit_ms = 0;
};

/// The hub's farewell is empty after a run that went well, this after one that failed, and
/// otherwise the reason for a refusal.
inline constexpr std::string_view run_failed = "the run has failed";

/// The calls below go over this stream of the link. Each worker has another, which is never used
/// again, so nothing from an earlier pool can reach a later one.
inline constexpr std::uint32_t control_stream = 0;

/// Kills the workers of the last pool, and prepares for those of a new one.
struct NewPool {
  static constexpr std::string_view name = "new_pool";
  using Reply = std::int64_t;  ///< The machine's steady clock, in nanoseconds.

  std::int64_t generation = 0;
  int segments = 0;
};

struct Start {
  static constexpr std::string_view name = "start";
  using Reply = int;  ///< The pid.

  std::uint32_t stream = 0;
  int rank = 0;
  Environment environment;
};

/// These three are those of `Process` and `Host`.
struct Wait {
  static constexpr std::string_view name = "wait";
  using Reply = void;

  std::uint32_t stream = 0;
  std::int64_t milliseconds = 0;
};

struct Stop {
  static constexpr std::string_view name = "stop";
  using Reply = std::string;

  std::uint32_t stream = 0;
};

struct Abort {
  static constexpr std::string_view name = "abort";
  using Reply = void;

  std::int64_t generation = 0;  ///< That of an earlier pool does nothing.
};

/// A part of the file that later workers find under `attachment_variable`. The part at 0 begins a
/// new one.
struct Attach {
  static constexpr std::string_view name = "attach";
  using Reply = void;

  std::size_t offset = 0;
  Bytes part;
};

}  // namespace lockstep::futures::agent

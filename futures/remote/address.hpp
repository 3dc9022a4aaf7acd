#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep::futures {

struct Address {
  /// From "HOST:PORT", with an IPv6 address in brackets. Throws `UsageError`.
  static Address parse(std::string_view text);

  [[nodiscard]] std::string text() const;

  std::string host;
  std::uint16_t port = 0;
};

/// Whether this IP address is one of those that no other machine can reach.
bool is_loopback(const std::string& ip);

/// The name of the network interface that has this IP address. Throws `Error` if none has.
std::string interface_of(const std::string& ip);

}  // namespace lockstep::futures

#include "futures/remote/address.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <array>
#include <boost/asio/ip/address.hpp>
#include <charconv>
#include <memory>

#include "futures/system/file_descriptor.hpp"
#include "lockstep/error.hpp"

namespace lockstep::futures {

Address Address::parse(std::string_view text) {
  const std::size_t colon = std::min(text.rfind(':'), text.size());
  std::string_view host = text.substr(0, colon);
  const std::string_view port = text.substr(std::min(colon + 1, text.size()));
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);

  Address address{std::string(host)};
  const auto [end, error] = std::from_chars(port.begin(), port.end(), address.port);
  if (error != std::errc() || end != port.end() || host.empty() ||
      host.find_first_of(bracketed ? "/ " : "/ :") != std::string_view::npos) {
    throw UsageError(fmt::format(
        "an address must be HOST:PORT, such as node1:29500 or [fd00::1]:29500, not '{:.100}'",
        text));
  }
  return address;
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

bool is_loopback(const std::string& ip) { return boost::asio::ip::make_address(ip).is_loopback(); }

std::string interface_of(const std::string& ip) {
  if (is_loopback(ip)) return "lo";  // It lists only one of its addresses.
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw_system_error("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    std::array<char, NI_MAXHOST> text{};
    if (each->ifa_addr != nullptr &&
        ::getnameinfo(each->ifa_addr, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0,
                      NI_NUMERICHOST) == 0 &&
        ip == text.data()) {
      return each->ifa_name;
    }
  }
  throw Error(fmt::format("no network interface has the address {}", ip));
}

}  // namespace lockstep::futures

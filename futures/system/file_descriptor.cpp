#include "futures/system/file_descriptor.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <system_error>

#include "futures/system/resource_limits.hpp"
#include "lockstep/error.hpp"

namespace lockstep::futures {

void throw_system_error(std::string_view action, int code) {
  throw Error(fmt::format("cannot {}: {}{}", action, std::generic_category().message(code),
                          limits_behind(code)));
}

FileDescriptor::FileDescriptor(int result, std::string_view action) : descriptor_(result) {
  if (result < 0) throw_system_error(action);
}

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::pair<FileDescriptor, FileDescriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_system_error("create a socket pair");
  }
  return {FileDescriptor(ends[0], {}), FileDescriptor(ends[1], {})};
}

}  // namespace lockstep::futures

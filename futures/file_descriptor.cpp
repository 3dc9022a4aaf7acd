#include "futures/file_descriptor.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <system_error>

#include "futures/resource_limits.hpp"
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

}  // namespace lockstep::futures
